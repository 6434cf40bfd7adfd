"""The errors with which parsing and validation reject one file. ``Reader`` catches them, so they never fail a poll."""


class BadRequest(Exception):
    """The file cannot be delivered as it is. The message completes "the file was rejected: ..."."""


class UnfinishedFile(BadRequest):
    """The file did not parse as a mapping or a list, so it may still be uploading. It is rejected once it settles."""
