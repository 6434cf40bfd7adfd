"""Reads, parses and scans the files of ``FileRequestSensor``, for which each file is one entry."""
