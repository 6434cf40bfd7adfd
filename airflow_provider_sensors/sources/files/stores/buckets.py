"""
The ``FileStore`` steps for S3, GCS and Azure, which ``moves.py`` combines into a copy and then a delete.

A delete carries a condition on the ETag or generation, so it fails if a newer upload has replaced the object. In S3, a
newer upload of the same bytes can have the same ETag, and only a separate check of its time protects it. Each copy
records in its metadata which upload it came from, so that a repeated move recognises the copy.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlencode

from airflow_provider_sensors.common.storage.client import REQUEST_TIMEOUT
from airflow_provider_sensors.common.storage.s3 import bucket_and_key
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.stores.base import Changed, FileStore, Found, Upload

#: The metadata in which a copy in a bucket names the upload that it is a copy of.
_ORIGIN = "sensororigin"
#: The most that one request copies in S3.
S3_COPY_BYTES = 5 * 10**9
#: The properties that a copy keeps of its original, as S3 and GCS spell them.
_CONTENT_HEADERS = ("ContentType", "ContentEncoding", "ContentLanguage", "ContentDisposition", "CacheControl")
_S3_ENCRYPTION = ("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
_GCS_KEPT = ("contentType", "contentEncoding", "contentLanguage", "contentDisposition", "cacheControl", "storageClass")


class S3(FileStore):
    def _call(self, method: str, path: str, timeout: float = REQUEST_TIMEOUT, **request: Any) -> Any:
        try:
            return self.filesystem.call_s3(method, **self._place(path), **request, timeout=timeout)
        except OSError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") == "PreconditionFailed":
                raise Changed from None
            raise

    def _place(self, path: str) -> dict[str, str]:
        bucket, key = bucket_and_key(path)
        return {"Bucket": bucket, "Key": key}

    def stat(self, path: str) -> Found:
        head = self._call("head_object", path)
        return Found(FileVersion.of(head), head["Metadata"].get(_ORIGIN, ""), head)

    def put(self, local: str, path: str, origin: Upload | None, **properties: Any) -> None:
        options = {"mode": "create", "Metadata": {_ORIGIN: origin.digest}} if origin else {}
        self.filesystem.put_file(local, path, **options | properties)

    def properties(self, upload: Upload) -> dict[str, Any]:
        head = self.check(upload).raw
        kept = self._kept(head, upload)
        if "x-amz-tagging-count" in head["ResponseMetadata"]["HTTPHeaders"]:
            tags = self._call("get_object_tagging", upload.path)["TagSet"]
            kept["Tagging"] = urlencode({tag["Key"]: tag["Value"] for tag in tags}, quote_via=quote)
        return kept

    def _kept(self, head: dict[str, Any], upload: Upload) -> dict[str, Any]:
        """Return what S3 would not copy by itself. An object without a KMS key gets the target bucket's encryption."""
        names = ["StorageClass", *_CONTENT_HEADERS, *(_S3_ENCRYPTION if "SSEKMSKeyId" in head else ())]
        kept = {name: head[name] for name in names if name in head}
        if kept.get("StorageClass") == "EXPRESS_ONEZONE":  # A directory bucket's class, which no other bucket takes.
            del kept["StorageClass"]
        return kept | {"Metadata": head["Metadata"] | {_ORIGIN: upload.digest}}

    def delete(self, upload: Upload) -> None:
        # Two uploads of the same bytes can share an ETag, so check() compares the upload's time first.
        self._call("delete_object", upload.path, IfMatch=self.check(upload).raw["ETag"])

    def copy_within(self, upload: Upload, target: str) -> bool:
        if upload.version.size > S3_COPY_BYTES:
            return False
        head = self.check(upload).raw
        request = self._kept(head, upload) | {
            "CopySource": self._place(upload.path),
            "CopySourceIfMatch": head["ETag"],
            "IfNoneMatch": "*",
            "MetadataDirective": "REPLACE",
        }
        try:
            copy = self._call("copy_object", target, timeout=10 * REQUEST_TIMEOUT, **request)
        except (Changed, FileNotFoundError):
            # S3 does not say whether the original or the target is at fault. The caller's download shows which.
            return False
        # Encryption can give the copy another ETag. So can a store that ignores the condition and copies a newer
        # upload. The copy is therefore deleted if the original has changed or gone.
        if copy["CopyObjectResult"]["ETag"] != head["ETag"]:
            try:
                self.check(upload)
            except (Changed, FileNotFoundError):
                self._call("delete_object", target)
                raise
        return True


class Gcs(FileStore):
    def _call(self, method: str, *paths: str, **options: Any) -> Any:
        """Call the JSON API for one object. With two paths, the request copies the first object to the second."""
        url = "/rewriteTo/".join("b/{}/o/{}" for _ in paths)
        names = [name for path in paths for name in path.split("/", 1)]
        return self.filesystem.call(method, url, *names, **options, timeout=REQUEST_TIMEOUT)

    def stat(self, path: str) -> Found:
        info = self._call("GET", path, json_out=True)
        return Found(FileVersion.of(info), (info.get("metadata") or {}).get(_ORIGIN, ""), info)

    def put(self, local: str, path: str, origin: Upload | None, **properties: Any) -> None:
        options = {"mode": "create", "metadata": {_ORIGIN: origin.digest}} if origin else {}
        self.filesystem.put_file(local, path, **options)

    def delete(self, upload: Upload) -> None:
        try:
            self._call("DELETE", upload.path, ifGenerationMatch=self.check(upload).raw["generation"])
        except FileExistsError:  # gcsfs raises this for a failed condition.
            raise Changed from None

    def copy_within(self, upload: Upload, target: str) -> bool:
        """Copy on the server. A copy through ``put`` would lose the storage class, which gcsfs cannot set."""
        info = self.check(upload).raw
        kept = {name: info[name] for name in _GCS_KEPT if name in info}
        request = {
            "json": kept | {"metadata": (info.get("metadata") or {}) | {_ORIGIN: upload.digest}},
            "ifSourceGenerationMatch": info["generation"],
            "ifGenerationMatch": "0",
            "destinationKmsKeyName": (info.get("kmsKeyName") or "").partition("/cryptoKeyVersions/")[0] or None,
        }
        try:
            while not (answer := self._call("POST", upload.path, target, json_out=True, **request))["done"]:
                request["rewriteToken"] = answer["rewriteToken"]
        except (FileExistsError, FileNotFoundError):
            # GCS does not say whether the original or the target is at fault. The caller's download shows which.
            return False
        return True


class Azure(FileStore):
    """Uses Azure's own client, because the methods of adlfs take neither conditions nor metadata."""

    def _call(self, path: str, step: Any) -> Any:
        from azure.core.exceptions import ResourceExistsError, ResourceModifiedError, ResourceNotFoundError
        from fsspec.asyn import sync

        try:
            return sync(self.filesystem.loop, step, self.filesystem.service_client.get_blob_client(*path.split("/", 1)))
        except ResourceNotFoundError as error:
            raise FileNotFoundError(error.reason) from None
        except ResourceExistsError as error:
            raise FileExistsError(error.reason) from None
        except ResourceModifiedError:
            raise Changed from None

    def stat(self, path: str) -> Found:
        found = self._call(path, lambda blob: blob.get_blob_properties(read_timeout=REQUEST_TIMEOUT))
        return Found(FileVersion.of(dict(found)), found.metadata.get(_ORIGIN, ""), found)

    def get(self, path: str, local: str) -> None:
        async def download(blob: Any) -> None:
            await (await blob.download_blob(read_timeout=REQUEST_TIMEOUT)).readinto(file)

        with open(local, "wb") as file:
            self._call(path, download)

    def put(self, local: str, path: str, origin: Upload | None, **properties: Any) -> None:
        options = {"metadata": {_ORIGIN: origin.digest}} if origin else {"overwrite": True}
        with open(local, "rb") as file:
            self._call(path, lambda blob: blob.upload_blob(file, read_timeout=REQUEST_TIMEOUT, **options | properties))

    def properties(self, upload: Upload) -> dict[str, Any]:
        from azure.storage.blob import StandardBlobTier

        found = self.check(upload).raw
        kept = {"metadata": found.metadata | {_ORIGIN: upload.digest}, "encryption_scope": found.encryption_scope}
        # The download unzips a blob that has gzip encoding, so the copy gets neither the encoding nor its digest.
        found.content_settings.update({"content_encoding": None, "content_md5": None})
        kept["content_settings"] = found.content_settings
        if found.blob_tier and not found.blob_tier_inferred:
            kept["standard_blob_tier"] = StandardBlobTier(found.blob_tier)
        if found.tag_count:
            kept["tags"] = self._call(upload.path, lambda blob: blob.get_blob_tags(read_timeout=REQUEST_TIMEOUT))
        return kept

    def delete(self, upload: Upload) -> None:
        from azure.core import MatchConditions

        condition = {"etag": self.check(upload).raw.etag, "match_condition": MatchConditions.IfNotModified}
        self._call(upload.path, lambda blob: blob.delete_blob(read_timeout=REQUEST_TIMEOUT, **condition))
