"""
Limits the size of a request's body, for both the API and the page.

``ui/plugin.py`` applies the limit to every request. The import of a cursor may have ``MAX_UPLOAD_BYTES``, and any other
request ``MAX_BODY_BYTES``. The limit is checked only when the application reads the body.
"""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

MAX_BODY_BYTES = 1 << 20
MAX_UPLOAD_BYTES = 64 << 20


def limited(scope: Scope, receive: Receive) -> Receive:
    """
    Wrap an ASGI ``receive`` so that it raises a 413 for a body that is over the limit.

    If Content-Length is over the limit, no byte is read. Otherwise the error comes once the bytes read have passed it.
    """
    most = MAX_UPLOAD_BYTES if scope["path"].endswith("/import") else MAX_BODY_BYTES
    announced, seen = float(dict(scope["headers"]).get(b"content-length", 0)), 0

    async def read() -> Message:
        nonlocal seen
        if announced <= most:
            message = await receive()
            seen += len(message.get("body", b""))
            if seen <= most:
                return message
        raise HTTPException(413, f"The request is larger than {most:,} bytes, which is the most that is taken here.")

    return read
