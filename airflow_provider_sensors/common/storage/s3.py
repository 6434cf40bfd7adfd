"""
Lists S3 with parallel requests and parses the pages quickly, for the file sensors.

A page of a listing only says where the next page starts, so a plain listing makes one request at a time. To go faster,
``pages`` splits the remaining keys at a "cut", which is a prefix that all keys of the last page share. Every object is
listed at least once. A listing is not split in a directory bucket, or if the store refuses or ignores ``StartAfter``.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import datetime
from typing import Any
from xml.etree import ElementTree

#: The most listing requests that run at a time.
LISTERS = 16
MAX_KEY_BYTES = 1024
#: More cuts would list a large bucket no sooner, and would cost a small bucket many requests.
_CUTS_PER_PAGE = 2
#: A prefix followed by this character sorts after the keys that have the prefix.
_LAST_CHARACTER = "\U0010ffff"
#: The endings of the names of directory buckets and their access points, which do not support ``StartAfter``.
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")

#: The arguments of ``ListObjectsV2``, and its answer.
Request = dict[str, Any]
Page = dict[str, Any]


def bucket_and_key(path: str) -> tuple[str, str]:
    """Split a path that has a "/" after its bucket. The bucket may be an access point, whose ARN holds a "/" too."""
    _, bucket, key = re.split(r"^(arn:.*?(?:accesspoint|bucket)[/:][^/]+|[^/]*)/", path)
    return bucket, key


def pages(store: Any, requests: Iterable[Request], timeout: float) -> Iterator[Page]:
    """
    Yield the pages of all the listings that ``requests`` start, in any order. An object may be listed twice.

    While threads are idle, the keys after a full page are split among them. If all keys of the page start with
    ``day=03``, one request goes on with that prefix, and another starts after all such keys. No request needs an upper
    bound, because S3 stops at the end of the prefix.
    """
    # Each request is paired with the whole listing that it is a part of, or with None if it must not be divided.
    waiting: deque[tuple[Request, Request | None]] = deque(
        (each, None if each["Bucket"].endswith(_DIRECTORY_BUCKETS) else each) for each in requests
    )
    running: dict[Future[Page], tuple[Request, Request | None]] = {}
    # The listings that were started again in one piece. Answers to their earlier parts are dropped.
    undivided: list[Request] = []
    pool = ThreadPoolExecutor(LISTERS, "s3-listing")
    try:
        while waiting or running:
            while waiting and len(running) < LISTERS:
                request, whole = waiting.popleft()
                running[pool.submit(store.call_s3, "list_objects_v2", **request, timeout=timeout)] = request, whole
            request, whole = running.pop(answer := wait(running, return_when=FIRST_COMPLETED).done.pop())
            if whole in undivided:
                continue
            if whole and "StartAfter" in request and _was_refused(request, answer):
                undivided.append(whole)
                waiting.append((whole, None))
                continue
            page = answer.result()
            if page["IsTruncated"]:  # An answer without this field must fail, and not pass for the last page.
                idle = LISTERS - len(running) - len(waiting) - 1
                waiting += [(each, whole) for each in _rest(request, page, min(idle, _CUTS_PER_PAGE) if whole else 0)]
            yield page
    finally:
        pool.shutdown(wait=False)


def _was_refused(request: Request, answer: Future[Page]) -> bool:
    """
    Say whether the store has denied a part of a split listing, or has ignored its ``StartAfter``.

    A bucket policy may allow only the exact prefix, and an S3-compatible store may not know ``StartAfter``.
    """
    if error := answer.exception():
        return isinstance(error, PermissionError)
    return any(each["Key"] <= request["StartAfter"] for each in answer.result().get("Contents", ())[:1])


def _rest(request: Request, page: Page, most_cuts: int) -> list[Request]:
    """Return requests that together list all that follows ``page``."""
    keys = [each["Key"] for each in page.get("Contents", ())] if most_cuts > 0 else []
    if not (cuts := _cuts(request["Prefix"], keys)[:most_cuts]):
        return [request | {"ContinuationToken": page["NextContinuationToken"]}]
    same = {name: value for name, value in request.items() if name != "ContinuationToken"}
    starts = [*(max(cut + _LAST_CHARACTER, keys[-1]) for cut in cuts), keys[-1]]
    parts = zip([request["Prefix"], *cuts], starts, strict=True)
    return [same | {"Prefix": prefix, "StartAfter": start} for prefix, start in parts]


def _cuts(prefix: str, keys: list[str]) -> list[str]:
    """
    Return the prefixes at which to split a listing after a page with these keys, shortest first.

    Each is shared by the whole page, and is longer than ``prefix``. The longest shared prefix is chosen, and so is each
    that ends in a digit, because keys with a higher digit are likely to follow.
    """
    if len(keys) < 2 or keys != sorted(keys):  # An S3-compatible store may list in any order.
        return []
    shared = os.path.commonprefix([keys[0], keys[-1]])  # noqa: RUF071  Keys are text, and not paths.
    ends = (end for end in range(len(prefix) + 1, len(shared) + 1) if shared[end - 1].isdigit() or end == len(shared))
    return [shared[:end] for end in ends if len((shared[:end] + _LAST_CHARACTER).encode()) <= MAX_KEY_BYTES]


def parse_objects(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """
    Take the objects out of a page before botocore parses it, which would take several times as long.

    This handles botocore's event ``before-parse``. A page that is unusual in any way is left to botocore.
    """
    with contextlib.suppress(ElementTree.ParseError, TypeError, ValueError):
        root = ElementTree.fromstring(response_dict["body"])
        space = root.tag[: root.tag.find("}") + 1]
        contents, key, size, time, tag = (space + name for name in ("Contents", "Key", "Size", "LastModified", "ETag"))
        found: list[Any] = root.findall(contents)
        objects = [
            {
                "Key": each.findtext(key),
                "Size": int(each.findtext(size)),
                "LastModified": datetime.fromisoformat(each.findtext(time)),
                "ETag": each.findtext(tag),
            }
            for each in found
        ]
        if objects:
            root[:] = [each for each in root if each.tag != contents]
            response_dict["body"], customized_response_dict["Contents"] = ElementTree.tostring(root), objects
