"""Lists a file sensor's folder and reads its files, on a local disk or in a remote store. It never changes a file."""
