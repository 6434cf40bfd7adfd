"""
Counts, receives and deletes the messages of an SQS queue for ``Notifications``, and parses the S3 events in them.

The events may come straight from S3, or through SNS or EventBridge. Only an event's bucket and key are kept, and a
message that cannot be parsed names no object. Every error from SQS, denied access included, becomes a ``PassingFault``,
so that the caller can list the bucket instead.
"""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.client import Storage

#: SQS takes and gives this many messages in one request.
_BATCH = 10
#: This many requests run at the same time.
_AT_ONCE = 10
#: One poll stops receiving after this many messages or seconds, and the next poll goes on at once.
RECEIVE_MESSAGES, RECEIVE_SECONDS = 5_000, 10
_TIMEOUT = 10
_RECEIVED = "ApproximateReceiveCount"
_ARN = re.compile(r"arn:[\w-]+:sqs:(?P<region>[\w-]+):(?P<owner>\d+):(?P<name>[\w.-]+)")
_NAME = re.compile(r"(?P<name>[\w-]+(?:\.fifo)?)")
_URL = re.compile(r"https?://(?:(?:[\w.-]+\.)?sqs\.(?P<region>[a-z]+(?:-[a-z]+)+-\d+)\.)?[\w.:-]+/[\w./-]+")


class Message(NamedTuple):
    #: The handle with which to delete the message. It is empty if the message has been deleted.
    receipt: str
    #: The bucket and the key of each object that the message may be about.
    objects: list[tuple[str, str]]
    #: Whether this is a FIFO queue's message that was received before. The poll that received it may have deleted
    #: earlier messages and then failed, so the caller has to list everything.
    follows_a_loss: bool = False


def parse_address(queue: str) -> dict[str, str | None]:
    """Return what a queue's URL, ARN or name tells of its ``region``, ``owner`` and ``name``."""
    if found := next(filter(None, (form.fullmatch(str(queue)) for form in (_URL, _ARN, _NAME))), None):
        return found.groupdict()
    raise ConfigurationError(
        "notifications must be the URL, ARN or name of an SQS queue, such as "
        "https://sqs.eu-west-1.amazonaws.com/123456789012/orders."
    )


class SqsQueue:
    """Logs in with the connection of ``bucket``, and uses that connection's endpoint whatever host the URL names."""

    def __init__(self, queue: str, bucket: Storage) -> None:
        self._queue, self._address, self._bucket = queue, parse_address(queue), bucket
        self._is_fifo = str(queue).endswith(".fifo")
        self._client: Any = None
        self._settings: str | None = None

    def count(self) -> int:
        """Return about how many messages wait. This hides none, and does not count as receiving them."""
        with self._open():
            return self._count()

    def receive(self) -> tuple[list[Message], bool]:
        """
        Return the waiting messages, and whether a limit stopped the receiving early. SQS hides them for a while.

        A FIFO queue holds back a group's messages until the earlier ones are deleted. So each batch is deleted before
        the next is received, and only the messages of the last batch still have their receipts.
        """
        found: dict[str, Message] = {}
        deadline = time.monotonic() + RECEIVE_SECONDS
        with self._open(), ThreadPoolExecutor(_AT_ONCE, "sqs") as pool:
            waiting = self._count()  # Messages that arrive meanwhile are for the next poll, or this might never end.
            while (left := waiting - len(found)) > 0:
                if found and (len(found) >= RECEIVE_MESSAGES or time.monotonic() > deadline):
                    return list(found.values()), True
                if self._is_fifo and (receipts := [each.receipt for each in found.values() if each.receipt]):
                    self._delete(receipts)
                    found = {key: each._replace(receipt="") for key, each in found.items()}
                requests = 1 if self._is_fifo else min(math.ceil(left / _BATCH), _AT_ONCE)
                for batch in pool.map(lambda _: self._receive(), range(requests)):
                    found |= batch
                if left == waiting - len(found):  # No message came. The count is only an estimate.
                    break
        return list(found.values()), False

    def delete(self, receipts: Sequence[str]) -> None:
        batches = [receipts[start : start + _BATCH] for start in range(0, len(receipts), _BATCH)]
        with self._open(), ThreadPoolExecutor(_AT_ONCE, "sqs") as pool:
            list(pool.map(self._delete, batches))

    def _delete(self, batch: Sequence[str]) -> None:
        entries = [{"Id": str(number), "ReceiptHandle": receipt} for number, receipt in enumerate(batch)]
        if failed := self._client.delete_message_batch(QueueUrl=self._url, Entries=entries).get("Failed"):
            raise OSError(f"the queue refused to delete a message, with {failed[0]['Code']}")

    def _count(self) -> int:
        name = "ApproximateNumberOfMessages"
        return int(self._client.get_queue_attributes(QueueUrl=self._url, AttributeNames=[name])["Attributes"][name])

    def _receive(self) -> dict[str, Message]:
        # WaitTimeSeconds is not 0, because SQS would then ask only some of its servers and could miss messages.
        answer = self._client.receive_message(
            QueueUrl=self._url, MaxNumberOfMessages=_BATCH, WaitTimeSeconds=1, AttributeNames=[_RECEIVED]
        )
        return {
            each["MessageId"]: Message(
                each["ReceiptHandle"], objects_in(each["Body"]), self._is_fifo and each["Attributes"][_RECEIVED] != "1"
            )
            for each in answer.get("Messages", ())
        }

    @contextlib.contextmanager
    def _open(self) -> Iterator[None]:
        """
        Connect, unless there already is a client with the connection's present settings.

        :raises PassingFault: For any error of the queue's. The original error is left out, as it may quote a secret.
        """
        settings = self._bucket.settings()
        try:
            if self._client is None or settings != self._settings:
                self._connect()
                self._settings = settings
            yield
        except Exception as error:
            self._client = None
            raise PassingFault(self._bucket.describe(error)) from None

    def _connect(self) -> None:
        from airflow.providers.amazon.aws.hooks.sqs import SqsHook
        from botocore.config import Config

        region, owner, name = map(self._address.get, ("region", "owner", "name"))
        hook = SqsHook(aws_conn_id=self._bucket.conn_id, region_name=region)
        brief = Config(connect_timeout=_TIMEOUT, read_timeout=_TIMEOUT, retries={"max_attempts": 1})
        self._client = hook.get_client_type(region_name=region, config=brief.merge(hook.config))
        of_owner = {"QueueOwnerAWSAccountId": owner} if owner else {}
        self._url = self._client.get_queue_url(QueueName=name, **of_owner)["QueueUrl"] if name else self._queue


def objects_in(text: str) -> list[tuple[str, str]]:
    """Return the bucket and key of each event in a message. Any other message, such as S3's test event, has none."""
    try:
        body = msgspec.json.decode(text)
        if "Message" in body:  # SNS wraps what it passes on.
            body = msgspec.json.decode(body["Message"])
        # EventBridge sends one event as "detail", and S3 sends a list of records.
        events = [body["detail"]] if "detail" in body else [record["s3"] for record in body["Records"]]
        objects = [(event["bucket"]["name"], event["object"]["key"]) for event in events]
        # S3 URL-encodes a key. A key from EventBridge may or may not be encoded, so both spellings are returned.
        # Checking an extra object does no harm.
        return [(bucket, unquote_plus(key)) for bucket, key in objects] + (objects if "detail" in body else [])
    except (msgspec.DecodeError, RecursionError, UnicodeError, LookupError, TypeError, AttributeError):
        return []
