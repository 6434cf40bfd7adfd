"""
Gets access tokens for ``HttpSession``, by OAuth2's client credentials grant (RFC 6749, section 4.4).

A connection uses OAuth2 if its extra has ``token_url``. Its login and password are then the client's id and secret.
Every connection, with or without ``token_url``, is refused if an unused OAuth2 setting would be sent as a header. A
token is kept in the process's memory until shortly before it expires, or until the API refuses it.
"""

from __future__ import annotations

import json
import math
import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin, urlsplit

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.headers import retry_after

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from requests import PreparedRequest, Response

#: The keys of a connection's extra that are sent along with the request for a token.
_FORM_KEYS = ("scope", "audience", "resource")
#: The names of OAuth2 settings, in snake case or camel case. A name that has a hyphen or starts with a capital does not
#: match, because it is taken for a header.
_SETTING = re.compile(
    r"(?=[a-z])(?i:oauth\w*|grant_?type|(refresh|access|id)_?token|client_?(id|secret|assertion\w*)|assertion"
    r"|(\w*token|auth\w*|redirect)_?(ur[il]|endpoint\w*)|token_?type|scopes?|audience|resource)"
)
_MAX_BYTES = 1 << 20
#: The error codes of section 5.2. No other part of a refusal's body is shown, since the body may repeat the secret.
_CODE = re.compile(r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type")


@dataclass(repr=False)
class Token:
    """An access token. requests gets it as ``auth``, because a login in ``.netrc`` would replace a plain header."""

    value: str
    #: The monotonic time from which the token is no longer used.
    ends: float

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.value}"
        return request


@dataclass(frozen=True, repr=False)
class Client:
    """The settings of an OAuth2 client. In one process, all sensors with equal settings share a token."""

    token_url: str
    id: str
    secret: str
    form: tuple[tuple[str, str], ...]

    def kept_token(self) -> Token | None:
        """Return the token that this process has for the client, or None if there is none or it is about to expire."""
        token = _tokens.get(self)
        return token if token and time.monotonic() < token.ends else None

    def new_token(self, post: Callable[..., Response]) -> Token:
        """Get a token by calling ``post`` with the arguments of a request, and keep it."""
        _tokens.pop(self, None)
        asked, form = time.monotonic(), dict(self.form, grant_type="client_credentials")
        # The RFC puts the id and the secret URL-encoded in the Basic header, or in the form. Some servers do not decode
        # the header. So the loop tries the encoded header, then the plain header, and then the form.
        encoded = quote(self.id, safe="").encode(), quote(self.secret, safe="").encode()
        # A client that is known by its certificate has no secret (RFC 8705).
        in_form = form | {"client_id": self.id, "client_secret": self.secret or None}
        for auth in dict.fromkeys([encoded, (self.id.encode(), self.secret.encode()), None]):
            response = post(auth=auth, data=form if auth else in_form, headers={"Accept": "application/json"})
            body = _object(response)
            if "access_token" in body or response.status_code >= 429 or retry_after(response.headers) is not None:
                break
        value = body.get("access_token")
        if not (response.ok and value and isinstance(value, str)):
            raise _refusal(response, str(body.get("error")))
        life = float(text) if re.fullmatch(r"\d+(\.\d+)?", text := str(body.get("expires_in"))) else math.inf
        # The token is given up early, by a tenth of its life or at most a minute, so that it does not expire in use.
        _tokens[self] = Token(value, asked + life - min(life / 10, 60))
        return _tokens[self]


_tokens: dict[Client, Token] = {}


def take_client(extra: dict[str, Any], base_url: str, login: str, password: str) -> Client | None:
    """
    Return the OAuth2 client that a connection's extra describes, or None if the extra has no ``token_url``.

    The settings that go into the token request are removed from ``extra``, so that they are not sent as headers.
    ``token_url`` stays in ``extra``, because ``session._OPTIONS`` already keeps that key out of the headers.
    """
    if not extra.get("token_url"):
        return None
    if extra.get("grant_type") == "client_credentials":
        del extra["grant_type"]
    given = {key: extra.pop(key, None) for key in _FORM_KEYS}
    form = tuple((key, " ".join(each) if isinstance(each, list) else str(each)) for key, each in given.items() if each)
    return Client(urljoin(base_url, extra["token_url"]), login, password, form)


def refuse_unused_settings(keys: Iterable[str], conn_id: str | None) -> None:
    """Refuse an OAuth2 setting among the keys that would be sent to the API as headers."""
    for key in filter(_SETTING.fullmatch, sorted(keys)):
        raise ConfigurationError(
            f"The connection {conn_id!r} has the OAuth2 setting {key!r} in its extra, which cannot be used. Only "
            "client credentials work: give the client's id and secret as login and password, and token_url in the "
            f"extra, with scope, audience or resource if needed. If it is meant as a header, write {key.upper()!r}."
        )


def _object(response: Response) -> dict[str, Any]:
    with response:
        body = response.raw.read(_MAX_BYTES, decode_content=True)
    try:
        body = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def _refusal(response: Response, error: str) -> Exception:
    status, wait, code = response.status_code, retry_after(response.headers), _CODE.fullmatch(error)
    # Airflow masks the whole URL in logs, because its key in the extra has "token" in it. So only the host is named.
    where = f"the token server at {urlsplit(response.url).hostname}"
    message = f"{where} gave no OAuth2 token: it answered {status}" + (f", {error}" if code else "")
    if wait is not None or status >= 500 or status in (408, 429) or (status < 300 and not code):
        return PassingFault(message, wait)
    return ConfigurationError(
        f"{message}. Check that the connection's login and password are the client's id and secret, "
        "and token_url and scope in its extra."
    )
