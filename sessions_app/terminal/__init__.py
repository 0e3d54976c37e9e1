"""`correx run`: following one session and its descendants in a terminal."""
