"""Groups and scans the files of ``FileSetSensor``, for which each set of files is one entry."""
