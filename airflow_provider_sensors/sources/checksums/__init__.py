"""
The source of ``ChecksumDiffSensor``: a manifest, which is a published list of names and checksums, such as SHA256SUMS.

``scan.py`` runs a poll. It has ``fetch.py`` get the bytes, ``formats/`` parse them, and ``diff.py`` record the changes.
"""
