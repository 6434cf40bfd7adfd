"""Holds the HTTP access that ``HttpStatusHook`` and ``ChecksumDiffSensor`` share. Start with ``client.py``."""
