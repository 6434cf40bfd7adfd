"""
Defines the requests session behind ``HttpClient``, which applies the settings of an Airflow HTTP connection.

The "home" is the connection's base URL, or the endpoint if the connection names no host. Only the home's host gets the
connection's credentials, client certificate and headers. The OAuth2 token server is the exception: it gets the client's
id, secret and certificate. The caller's own headers and body go to the endpoint's host too. If a redirect or a link to
the next page leads to any other host, the headers outside ``_HARMLESS`` are left out, and a body is refused.
"""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import ProtocolError

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.http import oauth
from airflow_provider_sensors.common.http.deadline import DeadlineAdapter, request_ends
from airflow_provider_sensors.common.http.headers import retry_after
from airflow_provider_sensors.common.http.messages import explained, hide_path, shown

if TYPE_CHECKING:
    from airflow.sdk import Connection

#: The keys of a connection's extra that are not headers. They are those of Airflow's HTTP provider, and ``token_url``.
_OPTIONS = frozenset(
    {"allow_redirects", "cert", "check_response", "max_redirects", "proxies", "proxy", "srv_lookup", "stream"}
    | {"timeout", "token_url", "trust_env", "verify", "verify_ssl"}
)
#: The only request headers that are passed on to a host other than the home and the endpoint's.
_HARMLESS = frozenset({"accept", "cache-control", "content-type", "if-modified-since", "if-none-match", "user-agent"})


class HttpSession(requests.Session):
    """Sends requests to an endpoint. No secret is set on the session itself, because every host would then get it."""

    def __init__(self, endpoint: str, connection: Connection, timeout: float) -> None:
        super().__init__()
        is_url = endpoint.lower().startswith(("http://", "https://"))
        if not (is_url or connection.host):
            raise ConfigurationError(
                f"{shown(endpoint)!r} is not an http(s) URL, and no connection gives a host. "
                "Write the whole URL, or give conn_id."
            )
        #: A URL on the one host that may see credentials.
        self.home = _base_url(connection) if connection.host else endpoint
        self.url = endpoint if is_url else f"{self.home.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else self.home
        self._extra = extra = dict(connection.extra_dejson)
        login, password = connection.login or "", connection.password or ""
        self.oauth_client = oauth.take_client(extra, self.home, login, password)
        self._basic_auth = (login.encode(), password.encode()) if login else None
        self._secret_headers = {name: value for name, value in extra.items() if name not in _OPTIONS}
        oauth.refuse_unused_settings(self._secret_headers, connection.conn_id)
        self._timeout = float(extra.get("timeout") or timeout)
        self.max_redirects = int(extra.get("max_redirects", 10)) if extra.get("allow_redirects", True) else 0
        self.trust_env = extra.get("trust_env", True)
        self.headers["Accept-Encoding"] = "gzip"  # An early end is not noticed in Brotli or Zstandard.
        for scheme in ("http://", "https://"):
            self.mount(scheme, DeadlineAdapter())

    def is_home(self, url: str) -> bool:
        """Say whether ``url`` has the home's scheme, host and port, or is its usual upgrade from http to https."""
        return self._is_same_host(self.home, url)

    def _is_named(self, url: str) -> bool:
        """Say whether the user has named the host of ``url``, in the connection or in the endpoint."""
        return self.is_home(url) or self._is_same_host(self.url, url)

    def _is_same_host(self, named: str, url: str) -> bool:
        return not self.should_strip_auth(_as_sent(named), _as_sent(url))  # type: ignore[no-untyped-call]

    def follow(self, method: str, url: str, content: dict[str, Any], ends: float) -> requests.Response:
        """
        Return the response after any redirects. Its headers and body must arrive by the monotonic time ``ends``.

        The redirects are followed here, because requests would read their bodies whole and pass our headers on.
        """
        first = url
        for _ in range(self.max_redirects + 1):
            with explained(url):
                response = self._authorized(method, url, content, ends)
                if not (target := self.get_redirect_target(response)):
                    return response
                response.close()
                url = urljoin(response.url, target)
            # The redirect's target has its own query, so ``params`` must not be added again.
            content = {**content, "params": None}
            code = response.status_code
            if (code == 303 and method != "HEAD") or (code < 303 and method == "POST"):
                method, content = "GET", {"headers": content.get("headers")}
        raise ConfigurationError(f"{shown(first)} redirects more than {self.max_redirects} times.")

    def resolve_redirects(self, *args: Any, **kwargs: Any) -> Any:
        """Keep requests from reading a redirect's body, which it does even when it is told not to follow."""
        return iter(())

    def _authorized(self, method: str, url: str, content: dict[str, Any], ends: float) -> requests.Response:
        """Send a request with the credentials that its host may see."""
        if (content.get("data") or content.get("json")) and not self._is_named(url):
            raise ConfigurationError(
                f"A redirect or a link would take the request's body to another server, {shown(url)}. "
                "If that server may see the body, give its URL as the endpoint."
            )
        send = functools.partial(self._send, method, url, ends, **content)
        if not self.is_home(url):
            return send()
        if not (client := self.oauth_client):
            return send(auth=self._basic_auth)
        if token := client.kept_token():
            response = send(auth=token)
            if response.status_code not in (401, 403) or retry_after(response.headers) is not None:
                return response
            response.close()
        # There is no token yet, or it has expired, or the API has just refused it for a reason other than a rate limit.
        with explained(client.token_url):
            token = client.new_token(functools.partial(self._send, "POST", client.token_url, ends))
        return send(auth=token)

    def _send(self, method: str, url: str, ends: float, headers: Any = None, **content: Any) -> requests.Response:
        is_home, is_named, client = self.is_home(url), self._is_named(url), self.oauth_client
        headers = (self._secret_headers if is_home else {}) | dict(headers or {})
        headers = {k: str(v) for k, v in headers.items() if v is not None and (is_named or k.lower() in _HARMLESS)}
        request = self.prepare_request(requests.Request(method, url, headers, **content))
        proxies = self._extra.get("proxies", self._extra.get("proxy")) or {}
        is_token_server = client and urlsplit(_as_sent(client.token_url))[:2] == urlsplit(request.url)[:2]
        cert = self._extra.get("cert") if is_home or is_token_server else None
        settings = self.merge_environment_settings(
            request.url,
            proxies={"http": proxies, "https": proxies} if isinstance(proxies, str) else dict(proxies),
            stream=True,
            verify=self._extra.get("verify", self._extra.get("verify_ssl")),
            cert=tuple(cert) if isinstance(cert, list) else cert,
        )
        timeout = max(min(self._timeout, ends - time.monotonic()), 0.001)
        send = functools.partial(self.send, request, timeout=timeout, allow_redirects=False, **settings)
        sending = request_ends.set(ends)
        try:
            return send()
        except requests.ConnectionError as error:
            # A server or a firewall may have silently dropped the idle connection, so a GET or HEAD is sent once more.
            if method in ("GET", "HEAD") and isinstance(error.args[0], ProtocolError):
                return send()
            raise
        finally:
            request_ends.reset(sending)


def _base_url(connection: Connection) -> str:
    host = str(connection.host)
    parts = urlsplit(host if "://" in host else f"{connection.schema or 'http'}://{host}")
    if connection.port and not parts.port:
        parts = parts._replace(netloc=f"{parts.netloc}:{connection.port}")
    hide_path(parts)
    return parts.geturl()


def _as_sent(url: str) -> str:
    """Return ``url`` as requests will send it. Two parsers may find two different hosts in one odd URL."""
    request = requests.PreparedRequest()
    request.prepare_url(url, None)
    return request.url or ""
