"""Checksum manifests: from bytes to entries, and from two manifests to their differences. No I/O."""
