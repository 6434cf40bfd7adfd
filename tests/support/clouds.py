"""
Emulators of GCS and Azure on loopback. Their providers are too heavy for every run, so the tests skip without them.

Install the dependency group ``clouds``, and put ``azurite-blob``, from npm's ``azurite``, on PATH.
"""

import base64
import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime
from http import HTTPStatus
from unittest import mock

import pytest

AZURE_ACCOUNT = "tester"
AZURE_KEY = base64.b64encode(b"a key for the emulator alone, 64 bytes".ljust(64, b"!")).decode()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def gcs_emulator():
    """Yield a client of Google's own, with the connection ``test_gcs`` defined."""
    emulator, port = pytest.importorskip("gcp_storage_emulator.server"), _free_port()
    pytest.importorskip("airflow.providers.google")
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    variables = {
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "NO_GCE_CHECK": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It asks a gRPC service, which the emulator lacks.
        "AIRFLOW_CONN_TEST_GCS": '{"conn_type": "google_cloud_platform", "extra": {"is_anonymous": true}}',
    }
    routes = [(url, {verb: _as_gcs(each) for verb, each in handlers.items()}) for url, handlers in emulator.HANDLERS]
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(emulator, "HANDLERS", routes),
        emulator.create_server("127.0.0.1", port, in_memory=True),
    ):
        yield storage.Client(project="test", credentials=AnonymousCredentials())


def _as_gcs(handler):
    """Add what the emulator lacks: conditions, a download's encoding, a copy's properties, and an edit's time."""

    def handle(request, response, storage):
        from gcp_storage_emulator.exceptions import NotFound

        with contextlib.suppress(KeyError, NotFound):
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            condition = "ifSourceGenerationMatch" if "dest_object_id" in request.params else "ifGenerationMatch"
            if request.query.get(condition, [str(found["generation"])]) != [str(found["generation"])]:
                response.status = HTTPStatus.PRECONDITION_FAILED
                return
            if handler.__name__ == "patch":
                found["updated"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            if request.query.get("alt") == ["media"] and found.get("contentEncoding"):
                response["Content-Encoding"] = found["contentEncoding"]
        handler(request, response, storage)
        with contextlib.suppress(KeyError, NotFound):
            copy = storage.get_file_obj(request.params["dest_bucket_name"], request.params["dest_object_id"])
            [key] = request.query.get("destinationKmsKeyName", [None])
            copy |= {"storageClass": "STANDARD", "kmsKeyName": key} | request.data

    return handle


@contextlib.contextmanager
def azure_emulator():
    """Yield a client of Microsoft's own, with the connection ``test_azure`` defined."""
    blob, port = pytest.importorskip("azure.storage.blob"), _free_port()
    if not shutil.which("azurite-blob"):
        pytest.skip("azurite-blob is not on PATH")
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    text = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint=http://127.0.0.1:{port}/{AZURE_ACCOUNT}"
    variables = {
        "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}",
        "AIRFLOW_CONN_TEST_AZURE": json.dumps({"conn_type": "wasb", "extra": {"connection_string": text}}),
    }
    with mock.patch.dict(os.environ, variables), subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield blob.BlobServiceClient.from_connection_string(text)
        finally:
            process.kill()
