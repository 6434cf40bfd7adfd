"""
As much of S3 and SQS as a sensor uses, on loopback, with 30 ms for each request. moto is too slow at this size.

It prints its URL. A bucket is named for its size, as in ``orders-200000``, and has a queue of the same name.
"""

import asyncio
import bisect
import functools
import json
import socket
from collections import Counter, defaultdict
from urllib.parse import quote

from aiohttp import web

DELAY, PAGE = 0.03, 1000
ETAG = '"99914b932bd37a50b983c5e7c90ae93b"'
queues, asked = defaultdict(list), Counter()


@functools.cache
def keys_of(bucket: str) -> list[str]:
    return [f"in/order-{n:07}.json" for n in range(int(bucket.removeprefix("orders-")))]


@functools.cache
def entry(key: str) -> str:
    return (
        f"<Contents><Key>{quote(key)}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
        f"<ETag>&quot;{ETAG[1:-1]}&quot;</ETag><Size>2</Size><StorageClass>STANDARD</StorageClass></Contents>"
    )


def page(keys: list[str], query) -> str:
    prefix = query.get("prefix", "")
    start = max(bisect.bisect_left(keys, prefix), bisect.bisect_right(keys, query.get("start-after", "")))
    start, end = int(query.get("continuation-token", start)), bisect.bisect_left(keys, prefix + "\x7f")
    return (
        '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><EncodingType>url</EncodingType>'
        f"<IsTruncated>{str(start + PAGE < end).lower()}</IsTruncated>"
        f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>"
        f"{''.join(map(entry, keys[start : min(start + PAGE, end)]))}</ListBucketResult>"
    )


def sqs(action: str, body: dict) -> dict:
    queue = queues[body["QueueUrl"].rpartition("/")[2]]
    if action == "ReceiveMessage":
        return {"Messages": [queue.pop() for _ in queue[:10]]}
    return {"Attributes": {"ApproximateNumberOfMessages": str(len(queue))}}


async def answer(request: web.Request) -> web.Response:
    bucket, _, key = request.path[1:].partition("/")
    if bucket == "asked":
        counts = web.json_response(asked)
        asked.clear()
        return counts
    await asyncio.sleep(DELAY)
    action = request.headers.get("X-Amz-Target", "").partition(".")[2] or (request.method if key else "LIST")
    asked[action] += 1
    if not bucket:
        return web.json_response(sqs(action, json.loads(await request.read())))
    if action == "LIST":
        return web.Response(text=page(keys_of(bucket), request.query))
    if action == "PUT":
        bisect.insort(keys_of(bucket), key)
        event = json.dumps({"Records": [{"s3": {"bucket": {"name": bucket}, "object": {"key": key}}}]})
        queues[bucket].append({"MessageId": key, "ReceiptHandle": key, "Body": event})
    return web.Response(body=b"{}", headers={"ETag": ETAG, "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"})


if __name__ == "__main__":
    listener, app = socket.create_server(("127.0.0.1", 0)), web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None)
