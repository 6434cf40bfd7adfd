from tests.support.folders import azure, folder, gcs, s3, sftp  # noqa: F401
