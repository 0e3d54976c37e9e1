"""The brake, with which an admin stops every new call at once."""
