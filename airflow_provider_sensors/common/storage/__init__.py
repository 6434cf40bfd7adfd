"""Access to local disks, object stores and SFTP servers, for the file sensors and ``ChecksumDiffSensor``."""
