"""Reads an S3 bucket's events from SQS, so that a file sensor with ``notifications`` rarely lists the bucket."""
