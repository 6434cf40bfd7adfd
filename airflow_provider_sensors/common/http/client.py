"""
Defines the HTTP client through which ``HttpStatusHook`` and ``ChecksumDiffSensor`` send their requests.

The client limits the time and size of a response, and raises one of two errors for a failed request. A ``PassingFault``
is a transient error, such as a time-out or a 5xx, after which the next poll tries again. A ``ConfigurationError`` is a
refusal that the user must fix, such as a 401. Credentials and redirects are handled in ``session.py``.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import re
import time
import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import Connection

from airflow_provider_sensors.common.connections import SETTINGS_LIFE, get_connection
from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.headers import retry_after

if TYPE_CHECKING:
    from requests import Response

    from airflow_provider_sensors.common.http.session import HttpSession

_CHUNK = 1 << 18
_settings_of = operator.attrgetter("host", "schema", "port", "login", "password", "extra")
#: The codes below 500 that are transient errors. They include 404 and 410, because a file that is being replaced is
#: briefly absent.
_TRANSIENT_CODES = frozenset({404, 408, 409, 410, 423, 425, 429})
#: Matches the body of a 400 or 403 that reports a rate limit. Some APIs send no header for that.
_THROTTLED = re.compile(
    rb"rate.?limit.{0,20}(exceed|reach)|exceed.{0,30}rate.?limit|request.?limit.?exceed|too.?many.?requests|throttl",
    re.IGNORECASE,
)


@dataclass(repr=False)
class Reply:
    """A server's response."""

    status: int
    #: The names are case-insensitive.
    headers: Mapping[str, str]
    #: Where the response came from, after redirects. It may hold secrets.
    url: str
    #: The decompressed body.
    body: bytes
    #: Whether a length, chunked encoding or compression marks the body's end. If not, a cut-off body looks complete.
    framed: bool


@dataclass(eq=False, repr=False)
class HttpClient:
    """
    Sends requests to one endpoint, over a connection that is kept alive. The constructor does no I/O.

    The connection's credentials, client certificate and headers go only to its host, or to the endpoint's if it names
    none. The connection's token server gets the client certificate too.

    :param endpoint: A URL, or a path under the connection's base URL.
    :param conn_id: An Airflow HTTP connection.
    :param timeout: Seconds to wait for a connection or for the next bytes. The connection's ``timeout`` replaces it.
    :param deadline: Seconds that a whole request may take, with its redirects and its body.
    :param max_bytes: The largest body, after decompression.
    :param advice: Words to add to the error for a larger body, such as the argument that raises the limit.
    """

    endpoint: str
    conn_id: str | None = None
    timeout: float = 30
    deadline: float = 120
    max_bytes: int = 64 << 20
    advice: str = ""

    def __post_init__(self) -> None:
        self._session: HttpSession | None = None
        #: The settings from which the session was made, and the monotonic time at which they were looked up.
        self._settings: object = None
        self._looked_up = -math.inf

    def request(
        self, method: str = "GET", url: str | None = None, *, accept: Container[int] = (), **content: Any
    ) -> Reply:
        """
        Send a request, and return the response with its whole body.

        :param url: Where to ask instead of the endpoint, such as a next-page link joined to ``Reply.url``.
        :param accept: The HTTP codes other than 2xx for which to return the response and raise no error.
        :param content: ``headers``, ``params``, ``data`` and ``json``, as requests takes them.
        :raises PassingFault: On a time-out, a broken connection, a cut-off body, a 5xx, 404 or a rate limit.
        :raises ConfigurationError: On 401, 403 and other refusals, unusable settings, or a body over ``max_bytes``.
        """
        send = functools.partial(self._accepted, method.upper(), url, accept, content, time.monotonic() + self.deadline)
        try:
            if time.monotonic() - self._looked_up > SETTINGS_LIFE:
                self._look_up()
            try:
                response = send()
            except ConfigurationError:
                # The credentials may have been rotated since the connection was last looked up.
                if not self._look_up():
                    raise
                response = send()
            with response:
                length = response.raw.length_remaining  # It is None where the header is absent or unusable.
                framed = length is not None or response.raw.chunked or _is_zipped(response)
                body = b"".join(self._body(response))
                return Reply(response.status_code, response.headers, response.url, body, framed)
        # After a transient error, the next request looks up the connection again, in case it was edited.
        except PassingFault:
            self._looked_up = -math.inf
            raise

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._settings, self._looked_up = None, None, -math.inf

    def _look_up(self) -> bool:
        """Look up the Airflow connection. If it is new or has changed, make a new session and return True."""
        from airflow_provider_sensors.common.http.session import HttpSession

        connection = get_connection(self.conn_id) if self.conn_id else Connection(conn_id="")
        settings = _settings_of(connection)
        has_changed: bool = settings != self._settings
        if has_changed:
            self.close()
            try:
                self._session, self._settings = HttpSession(self.endpoint, connection, self.timeout), settings
            except (TypeError, ValueError, AttributeError):
                raise ConfigurationError(f"The connection {self.conn_id!r} has an unusable host or extra.") from None
        self._looked_up = time.monotonic()
        return has_changed

    def _accepted(
        self, method: str, url: str | None, accept: Container[int], content: dict[str, Any], ends: float
    ) -> Response:
        """Send a request and return its response. Raise an error unless the code is 2xx or is in ``accept``."""
        from http.client import responses

        from airflow_provider_sensors.common.http.messages import shown

        session = cast("HttpSession", self._session)
        response = session.follow(method, url or session.url, content, ends)
        if (code := response.status_code) // 100 == 2 or code in accept:
            return response
        # The message has neither the server's reason phrase nor the body, because either may repeat what was sent.
        message = f"{shown(response.url)} answered {code} {responses.get(code, '')}".rstrip()
        wait = retry_after(response.headers)
        with response:
            if code >= 500 or code in _TRANSIENT_CODES:
                raise PassingFault(message, wait)
            if (code == 403 and wait is not None) or (code in (400, 403) and self._is_throttled(response)):
                raise PassingFault(f"{message}, for its rate limit", wait)
        if code not in (401, 403):
            raise ConfigurationError(f"{message}.")
        if not session.is_home(response.url):
            raise ConfigurationError(f"{message}. Credentials go only to {shown(session.home)}.")
        fix = f"Check the connection {self.conn_id!r}" if self.conn_id else "Give credentials through conn_id"
        if code == 401 and not session.oauth_client:
            fix += ". For OAuth2, set the client's id and secret as login and password, and token_url in the extra"
        raise ConfigurationError(f"{message}. {fix}.")

    def _body(self, response: Response) -> Iterator[bytes]:
        from airflow_provider_sensors.common.http.messages import explained, shown

        def admit(size: int) -> None:
            if size > self.max_bytes:
                raise ConfigurationError(f"{shown(response.url)} sent more than {self.max_bytes:,} bytes{self.advice}.")

        if _is_zipped(response):
            chunks = _unzipped(response.raw.stream(_CHUNK, decode_content=False))
        else:
            admit(response.raw.length_remaining or 0)
            chunks = response.raw.stream(_CHUNK, decode_content=True)
        size = 0
        with explained(response.url):
            for chunk in chunks:
                admit(size := size + len(chunk))
                yield chunk

    def _is_throttled(self, response: Response) -> bool:
        with contextlib.suppress(PassingFault, ConfigurationError):
            return bool(_THROTTLED.search(next(self._body(response), b"")[:4096]))
        return False


def _is_zipped(response: Response) -> bool:
    return response.headers.get("Content-Encoding", "").strip().lower() in ("gzip", "x-gzip", "deflate")


def _unzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress a body, and raise ``EOFError`` if it is cut off. urllib3 would take such a body for complete."""
    stream = None
    for data in chunks:
        while data:
            if stream is None or stream.eof:
                if stream and not data.startswith(b"\x1f"):  # A stray line end may follow the last member.
                    break
                stream = zlib.decompressobj(zlib.MAX_WBITS + 32)  # This takes a gzip or a zlib header.
            yield stream.decompress(data, _CHUNK)
            data = stream.unused_data or stream.unconsumed_tail
    if stream and not stream.eof:
        raise EOFError
