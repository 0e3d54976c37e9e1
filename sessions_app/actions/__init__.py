"""The projection of every call that was executed, for auditors."""
