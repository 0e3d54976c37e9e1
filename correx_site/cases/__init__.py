"""`correx test`: cases take a workflow through the real loop and policy, in a scripted world."""
