"""
Limits the total time of a response, for ``HttpSession``.

A socket's time-out cannot do that, because it starts anew with each byte that arrives. So the session sets
``request_ends`` while it sends a request, and the response raises ``TimeoutError`` before any read from the socket
after that time. A read that has already begun is limited only by the socket's time-out. Importing this module also
keeps urllib3 from logging such requests.
"""

from __future__ import annotations

import functools
import http.client
import io
import logging
import time
from contextvars import ContextVar
from typing import Any

from requests.adapters import HTTPAdapter

#: While ``HttpSession`` sends a request, this is the monotonic time by which the response must have ended. At all other
#: times it is None.
request_ends: ContextVar[float | None] = ContextVar("request_ends", default=None)

# urllib3 logs whole URLs, signatures included, so its lines about our requests are dropped.
for _name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda record: request_ends.get() is None)


class _TimedReader(io.RawIOBase):
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        # The deadline is copied now, because the body is read after the session has reset ``request_ends``.
        self._ends = request_ends.get() or 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if time.monotonic() > self._ends:
            raise TimeoutError
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = io.BufferedReader(_TimedReader(self.fp.detach()))


@functools.cache
def _timed(connection_class: type) -> type:
    return type(connection_class.__name__, (connection_class,), {"response_class": _TimedResponse})


class DeadlineAdapter(HTTPAdapter):
    """Makes connections whose responses check the deadline before each read from the socket."""

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _timed(type(pool).ConnectionCls)
        return pool
