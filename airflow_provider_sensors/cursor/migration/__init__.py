"""
Converts the cursors of release 0.1 (format 1) and release 0.2 (format 2) to the current format.

``homes.py`` finds an old cursor, and ``converter.py`` makes a current cursor of it in memory. ``cursor/directory.py``
then copies the result to the sensor's home. The old cursor is deleted only after that copy is stored.
"""
