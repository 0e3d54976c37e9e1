"""What every route, page and socket shares."""
