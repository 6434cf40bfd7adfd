"""
Parses the bytes of a checksum manifest into entries. Start at ``read`` in ``reading.py``.

The message of each error that is raised here completes the sentence "The manifest is ...". ``../scan.py`` puts the
manifest's location before it.
"""
