"""
Makes a new fsspec file system for ``Storage``, logged in as the hook of the store's Airflow provider would be.

Airflow's ``get_fs`` is enough for GCS and for any store that is not named here. For S3, SFTP and Azure, ``get_fs``
ignores some connection settings that the hooks accept, so this module applies them.
"""

from __future__ import annotations

from airflow.sdk.io import get_fs, has_fs
from fsspec import AbstractFileSystem

from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.blocking import BlockingStore
from airflow_provider_sensors.common.storage.client import PARALLEL_REQUESTS, SFTP_CHANNELS
from airflow_provider_sensors.common.storage.s3 import parse_objects


def new_filesystem(scheme: str, kind: str, conn_id: str | None, azure_host: str | None) -> AbstractFileSystem:
    """:param kind: The usual scheme of the store, such as "s3" for ``s3a://``."""
    if not has_fs(scheme):
        raise ConfigurationError(
            f"No installed Airflow provider reads {scheme}:// URLs. Check the spelling, or install one."
        )
    if kind == "sftp" and conn_id:
        from airflow_provider_sensors.common.storage.sftp import SftpFiles

        return BlockingStore(SftpFiles(conn_id), threads=SFTP_CHANNELS)
    # Airflow's attach() would not do, because it caches the file system and so never sees edited credentials.
    filesystem = _azure(conn_id, azure_host) if kind == "abfs" else get_fs(scheme, conn_id)
    filesystem.clear_instance_cache()  # fsspec would keep each instance alive.
    if kind == "s3":
        _set_up_s3(filesystem, conn_id)
    return filesystem


def _set_up_s3(filesystem: AbstractFileSystem, conn_id: str | None) -> None:
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook
    from botocore import UNSIGNED

    hook = S3Hook(aws_conn_id=conn_id)
    filesystem.client_kwargs["verify"] = hook.verify
    filesystem.anon = filesystem.anon or hook.config.signature_version is UNSIGNED
    # The hook takes requester_pays only as an argument, so it is read from the connection's extra here.
    if str((hook.conn_config.extra_config | hook.service_config).get("requester_pays")).lower() == "true":
        # s3fs has a setting for this, but its older releases leave that out of call_s3.
        filesystem.s3_additional_kwargs = {"RequestPayer": "requester"}
    # botocore parses a large listing slowly, so parse_objects takes the objects out first.
    filesystem.session.register("before-parse.s3.ListObjectsV2", parse_objects)
    # s3fs and botocore each try five times, which makes one poll of a store that is down last minutes.
    filesystem.retries = 2
    filesystem.config_kwargs.setdefault("retries", {"max_attempts": 0})
    filesystem.config_kwargs.setdefault("max_pool_connections", PARALLEL_REQUESTS)


def _azure(conn_id: str | None, host: str | None) -> AbstractFileSystem:
    """:param host: The account's host, if the URL has the form ``container@account.dfs.core.windows.net``."""
    from adlfs import AzureBlobFileSystem
    from airflow.providers.microsoft.azure.hooks.wasb import WasbHook
    from azure.storage.blob.aio import BlobServiceClient

    account = host and host.partition(".")[0]
    extra = get_connection(conn_id).extra_dejson if conn_id else {}
    if not conn_id:
        blob_host = host and host.replace(".dfs.", ".blob.", 1)
        filesystem = AzureBlobFileSystem(account_name=account, account_host=blob_host, skip_instance_cache=True)
    elif extra.get("account_name"):  # WasbHook does not know this field, so such a connection is meant for get_fs.
        filesystem = get_fs("abfs", conn_id)
    else:
        # adlfs cannot take a ready client, so it gets dummy settings and its client is then replaced.
        client = WasbHook(conn_id).get_conn()
        filesystem = AzureBlobFileSystem(account_name="unused", anon=True, skip_instance_cache=True)
        filesystem.service_client = BlobServiceClient(client.url, credential=client.credential, **extra)
    # adlfs would parse an object's name as a URL, and cut it at "#".
    filesystem._strip_protocol = lambda path: path.lstrip("/")
    if account and (connected := filesystem.service_client.account_name) not in (account, None):
        raise ConfigurationError(f"The URL names the account {account!r}, but {conn_id!r} is for {connected!r}.")
    return filesystem
