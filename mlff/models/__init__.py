"""Face networks and their files."""
