"""
Turns the errors of requests and urllib3 into ``PassingFault`` or ``ConfigurationError``, with safe messages.

A URL or a header may hold a secret. So the other HTTP modules put a URL into a message only through ``shown``, and do
their I/O within ``explained``.
"""

from __future__ import annotations

import contextlib
import ssl
import zlib
from collections.abc import Iterator
from urllib.parse import SplitResult

import requests
from urllib3.exceptions import DecodeError, HTTPError, ProtocolError, SSLError

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.plain import one_line

_BROKEN_BODY = (ProtocolError, SSLError, DecodeError, EOFError, zlib.error)
#: The host and base path of each connection that this process has used. ``shown`` masks these paths.
_base_paths: set[tuple[str, str]] = set()


def hide_path(base_url: SplitResult) -> None:
    """Make ``shown`` leave out the path of a connection's URL. Some APIs take their token in the path."""
    if path := base_url.path.strip("/"):
        host = base_url.netloc.rpartition("@")[2].lower()
        _base_paths.update({(host, path), (host, requests.utils.requote_uri(path))})


def shown(url: str) -> str:
    """Return ``url`` as a message may show it: without user, password, query, fragment and a connection's path."""
    scheme, separator, rest = url.partition("?")[0].rpartition("://")
    authority, slash, path = rest.partition("/")
    host = authority.rpartition("@")[2]
    bases = (base for its_host, base in _base_paths.copy() if its_host == host.lower() and path.startswith(base))
    if base := max(bases, key=len, default=""):
        path = "***" + path.removeprefix(base)
    return one_line((scheme + separator + host + slash + path).partition("#")[0], 200)


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    """
    Raise a ``PassingFault`` or a ``ConfigurationError`` in the place of an error from a request to ``url``.

    The original error and most of its text are dropped, because requests and urllib3 quote queries and headers.
    """
    try:
        yield
    except (OSError, ValueError, HTTPError, *_BROKEN_BODY) as error:
        raise _explain(error, shown(url)) from None


def _explain(error: Exception, where: str) -> Exception:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ConfigurationError(
                f"The certificate of {where} is not trusted: {cause.verify_message}. "
                'A connection can name a certificate authority in its extra, as {"verify": "/path/ca.pem"}.'
            )
        if isinstance(cause, TimeoutError):
            return PassingFault(f"{where} did not answer in time")
    if isinstance(error, _BROKEN_BODY):
        return PassingFault(f"the response of {where} was cut off or damaged")
    if isinstance(error, requests.ConnectionError):
        reason = next((c.strerror for c in causes if isinstance(c, OSError) and isinstance(c.strerror, str)), None)
        return PassingFault(f"cannot reach {where}: {reason or 'the connection was closed'}")
    if type(error) is OSError:  # A certificate file is missing.
        return ConfigurationError(f"Cannot ask {where}: {error}")
    return ConfigurationError(
        f"Cannot ask {where}: the URL, a header or the body is unusable ({type(error).__name__})."
    )
