"""All outside I/O: one hook for each kind of source."""
