"""Moves or deletes one given version of a file, for ``cleanup/``. This package knows nothing of items or cursors."""
