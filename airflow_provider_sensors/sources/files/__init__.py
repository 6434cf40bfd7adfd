"""
``FileRequestSensor`` and ``FileSetSensor``, which watch a folder on a disk, in a bucket or on an SFTP server.

The sensors and their hooks only hold and check arguments, so that parsing a DAG is fast. A hook's ``Inbox``, which
stands for the watched folder, does the rest with these packages:

- ``folders/`` lists a folder and reads its files, and ``events/`` replaces most listings with a bucket's events.
- ``request/`` and ``sets/`` compare a listing with the cursor, file by file or set by set.
- ``cleanup/`` decides which files to archive, delete or quarantine, and ``stores/`` moves them safely.
"""
