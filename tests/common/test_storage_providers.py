"""A connection means here what it means to the provider's own hook."""

import gzip
import json
import os
import socket
import ssl
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import asyncssh
import pytest
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.sftp.hooks.sftp import SFTPHook
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.stores.moves import move
from tests.support.clouds import AZURE_ACCOUNT, AZURE_KEY
from tests.support.scans import Scans

PASSPHRASE = "open-sesame"


def exported(key, passphrase=None):
    key.set_comment("tester")  # paramiko cannot read some keys that have none.
    return key.export_private_key(passphrase=passphrase, rounds=1, ignore_few_rounds=True).decode()


def assert_hidden(error, *secrets):
    assert (error.__cause__, error.__context__) == (None, None)
    assert not [line for secret in secrets for line in secret.splitlines() if line in repr(error)]


class TestSftp:
    @pytest.fixture
    def scan(self, sftp, tmp_path, monkeypatch):
        """Returns a function that looks at a folder of one file, through a connection with these settings."""
        (tmp_path / "in").mkdir()
        (tmp_path / "in/a.json").write_text("[1]")

        def scan(password="test-password", **extra):
            monkeypatch.setenv("AIRFLOW_CONN_TEST_SFTP", sftp.connection(password, **extra))
            return Scans("sftp://test_sftp@/in")()

        return scan

    @pytest.mark.parametrize("algorithm", ["ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256"])
    @pytest.mark.parametrize("passphrase", [None, PASSPHRASE])
    def test_keys_work_as_with_the_hook(self, sftp, scan, tmp_path, algorithm, passphrase):
        sftp.user_key = asyncssh.generate_private_key(algorithm)
        (file := tmp_path / "key").write_text(key := exported(sftp.user_key, passphrase))
        for settings in (
            {"password": None, "private_key": key, "private_key_passphrase": passphrase},
            {"password": passphrase, "key_file": str(file)},
        ):
            assert scan(**settings) == {"a.json": [1]}
            assert SFTPHook("test_sftp").list_directory("/in") == ["a.json"]
        assert scan(None, key_file=str(file), private_key_passphrase=passphrase) == {"a.json": [1]}

    def test_the_host_key_is_checked(self, sftp, scan):
        other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
        with pytest.raises(ConfigurationError, match="does not match"):
            scan(host_key=other)
        with pytest.raises(ConfigurationError, match=r"not found in known_hosts.*host_key"):
            scan(host_key=None, no_host_key_check=False)
        assert scan(host_key=None, no_host_key_check=True) == {"a.json": [1]}
        (known := Path.home() / ".ssh/known_hosts").parent.mkdir()
        port = json.loads(sftp.connection())["port"]
        known.write_text(f"[127.0.0.1]:{port} {sftp.host_key.export_public_key().decode()}")
        assert scan(host_key=None, no_host_key_check=False) == {"a.json": [1]}

    def test_an_unknown_server_is_refused_even_if_the_provider_would_trust_it(self, scan, monkeypatch):
        from airflow_provider_sensors.common.storage import sftp as storage_sftp

        class Trusting(storage_sftp.SSHHook):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                self.no_host_key_check = True

        monkeypatch.setattr(storage_sftp, "SSHHook", Trusting)
        with pytest.raises(ConfigurationError, match="not found in known_hosts"):
            scan(host_key=None)

    def test_a_wrong_key_is_named_and_never_shown(self, sftp, scan, tmp_path):
        key, strangers = exported(sftp.user_key, PASSPHRASE), exported(asyncssh.generate_private_key("ssh-ed25519"))
        (tmp_path / "key").write_text(key)
        for settings, cause in [
            ({"private_key": key, "private_key_passphrase": "wrong-sesame"}, "cannot be read"),
            ({"private_key": key.replace("\n", " ")}, "separate lines"),
            ({"private_key": strangers}, "Authentication failed"),
            ({"key_file": key}, "too long|key_file"),
            ({"key_file": "/absent"}, "key_file"),
            ({"key_file": str(tmp_path / "key"), "password": "wrong-sesame"}, "Authentication failed"),
            ({"key_file": str(tmp_path / "key"), "passphrase": "wrong-sesame"}, "cannot be used"),
        ]:
            with pytest.raises(ConfigurationError, match=cause) as caught:
                scan(**{"password": None} | settings)
            assert_hidden(caught.value, key, strangers, "wrong-sesame")

    def test_a_large_file_beside_a_folder_whose_name_is_not_utf8(self, scan, tmp_path):
        (folder := tmp_path / os.fsdecode(b"in/\xff")).mkdir()
        (folder / "b.json").write_text("{}")
        (tmp_path / "in/a.json").write_text(json.dumps([1] * 100_000))
        scans = Scans("sftp://test_sftp@/in", pattern="**/*")
        assert scans() == {"a.json": [1] * 100_000}
        assert [why for why in scans.rejected.values() if "not valid UTF-8" in why]

    def test_a_server_that_allows_one_channel(self, sftp, scan, tmp_path):
        sftp.max_channels = 1
        for number in range(20):
            (tmp_path / f"in/{number}.json").write_text("{}")
        assert len(scan()) == 21

    def test_a_server_that_hangs_up_at_once_may_come_back(self, sftp, monkeypatch):
        with socket.create_server(("127.0.0.1", 0)) as server:
            threading.Thread(target=lambda: server.accept()[0].close()).start()
            connection = json.loads(sftp.connection()) | {"port": server.getsockname()[1]}
            monkeypatch.setenv("AIRFLOW_CONN_TEST_SFTP", json.dumps(connection))
            with pytest.raises(PassingFault):
                Scans("sftp://test_sftp@/")()


class TestS3:
    @pytest.fixture
    def connect(self, monkeypatch):
        def connect(endpoint, **extra):
            extra |= {"endpoint_url": endpoint, "region_name": "us-east-1"}
            connection = {"conn_type": "aws", "login": "id", "password": "s3-secret", "extra": extra}
            monkeypatch.setenv("AIRFLOW_CONN_OWN", json.dumps(connection))

        return connect

    @pytest.fixture
    def private(self, tmp_path):
        """An empty bucket behind a certificate of its own. Yields its endpoint, and the headers of each request."""
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
        now, pem = datetime.now(UTC), serialization.Encoding.PEM
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        (tmp_path / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (tmp_path / "key.pem").write_bytes(secret)
        context, seen = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
        context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")

        class Bucket(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append(self.headers)
                body = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

        with HTTPServer(("127.0.0.1", 0), Bucket) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            yield f"https://localhost:{server.server_port}", seen
            server.shutdown()

    def test_verify(self, connect, private, tmp_path):
        connect(private[0])
        with pytest.raises(PassingFault, match="CERTIFICATE_VERIFY_FAILED"):
            Scans("s3://own@bucket")()
        for verify in False, str(tmp_path / "ca.pem"):
            connect(private[0], verify=verify)
            assert (Scans("s3://own@bucket")(), S3Hook("own").list_keys("bucket")) == ({}, [])

    @pytest.mark.parametrize(
        ("extra", "payer", "signed"),
        [
            ({}, None, True),
            ({"requester_pays": "false"}, None, True),
            ({"requester_pays": True}, "requester", True),
            ({"service_config": {"s3": {"requester_pays": True}}}, "requester", True),
            ({"config_kwargs": {"signature_version": "unsigned"}}, None, False),
        ],
    )
    def test_who_pays_and_who_signs(self, connect, private, extra, payer, signed):
        connect(private[0], verify=False, **extra)
        Scans("s3://own@bucket")()
        [headers] = private[1]
        assert (headers["x-amz-request-payer"], "Authorization" in headers) == (payer, signed)

    def test_a_role_is_assumed(self, connect, s3):
        sts = {"sts": {"endpoint_url": s3.endpoint}}  # The hook does not take the general endpoint for this.
        connect(s3.endpoint, role_arn="arn:aws:iam::123456789012:role/reader", service_config=sts)
        assert Scans(f"s3://own@{s3.bucket({'a.json': '[1]'})}")() == {"a.json": [1]}

    def test_a_secret_that_a_client_quotes_is_hidden(self, connect, s3):
        token = "t0ken/" * 5
        connect(s3.endpoint, aws_session_token=token)
        with pytest.raises(PassingFault, match="refused") as caught, Storage("s3://own@bucket").open():
            raise ValueError(f"refused s3-secret and {token!r}")
        assert_hidden(caught.value, "s3-secret", token)


def test_a_gcs_object_with_gzip_encoding_is_read_up_to_the_limit(gcs, tmp_path):
    bucket = gcs.create_bucket(uuid.uuid4().hex)
    for name, body in {"a.json": json.dumps([1] * 500), "big.json": " " * (20 << 20) + "{}"}.items():
        blob = bucket.blob(name)
        blob.content_encoding = "gzip"
        blob.upload_from_string(gzip.compress(body.encode()), "application/json")
    scan = Scans(f"gs://test_gcs@{bucket.name}")
    assert (scan(), scan(after=11)) == ({"a.json": [1] * 500}, {})
    assert "larger than" in scan.rejected["big.json"]
    with (inbox := Storage(f"gs://test_gcs@{bucket.name}")).open() as (store, path):
        version = FileVersion.of(store.info(f"{path}/a.json"))
    assert move(inbox, {"a.json": version}, Storage(tmp_path))["a.json"].state == "done"
    assert json.loads((tmp_path / "a.json").read_text()) == [1] * 500


class TestAzure:
    @pytest.fixture
    def container(self, azure):
        container = azure.create_container(uuid.uuid4().hex)
        container.upload_blob("in/a.json", b"[1]")
        return container.container_name

    def test_a_url_with_container_and_account(self, container):
        scan = Scans(f"abfss://{container}@{AZURE_ACCOUNT}.dfs.core.windows.net/in", conn_id="test_azure")
        assert scan() == {"a.json": [1]}
        assert scan.changes[0].data["path"] == f"abfss://{container}/in/a.json"
        with pytest.raises(ConfigurationError, match="names the account 'other'"):
            Scans(f"abfss://{container}@other.dfs.core.windows.net/in", conn_id="test_azure")()

    def test_each_login_of_the_hook(self, azure, container, monkeypatch):
        from airflow.providers.microsoft.azure.hooks.wasb import WasbHook
        from azure.storage.blob import generate_container_sas

        expiry = datetime.now(UTC) + timedelta(1)
        sas = generate_container_sas(AZURE_ACCOUNT, container, AZURE_KEY, permission="rl", expiry=expiry)
        for fields in (
            {"password": AZURE_KEY},
            {"extra": {"shared_access_key": AZURE_KEY}},
            {"extra": {"account_key": AZURE_KEY}},
            {"extra": {"sas_token": sas}},
        ):
            monkeypatch.setenv("AIRFLOW_CONN_OWN", json.dumps({"conn_type": "wasb", "host": azure.url} | fields))
            assert WasbHook("own").read_file(container, "in/a.json") == "[1]"
            assert Scans(f"abfs://own@{container}/in")() == {"a.json": [1]}

    def test_a_wrong_key_is_never_shown(self, container, monkeypatch):
        wrong = AZURE_KEY[:8] + "AAAA" + AZURE_KEY[12:]
        monkeypatch.setenv("AIRFLOW_CONN_OWN", os.environ["AIRFLOW_CONN_TEST_AZURE"].replace(AZURE_KEY, wrong))
        with pytest.raises(ConfigurationError) as caught:
            Scans(f"abfs://own@{container}/in")()
        assert_hidden(caught.value, wrong)
