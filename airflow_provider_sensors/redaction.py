"""Finds secrets in arguments and messages: by Airflow's masker, by name and by form."""

from __future__ import annotations

import re

from airflow.sdk.log import redact  # type: ignore[attr-defined]

from airflow_provider_sensors.plain import one_line

#: In a URL or a connection string. Outside the web, a user alone stays: it may name a home folder or a container.
_PASSWORD = re.compile(r"(https?://|://[^/@\s:]*:)[^/@\s]+(?=@)|((?<![^\s;])(?i:password|pwd)=)[^\s;%:$?(][^\s;]*")
_URL_USER = re.compile(r"(?<=://)[^/@\s]*@")
_URL_QUERY = re.compile(r"\?\S*")
#: A conda channel's URL with a token in its path.
_CHANNEL_TOKEN = re.compile(r"https?://[^/\s]*/t/\w\w-[\w-]{20,}/")
#: A named value within text: in a URL's query, a form or a JSON body.
_FIELD = re.compile(r'(?:^|(?<=[?&]))([\w.-]+)=[^&\s]+|"([\w.-]+)"\s*:\s*"[^"]+"')
_HTTP_SECRET = re.compile(r"(?:^|_)(?:cookie|sig|signature|auth|subscription_key)$", re.IGNORECASE)
_CONNECTION_SECRET = re.compile(r"\{[{%][^}]*\bconn\b[^}]*\b(?:password|extra|extra_dejson|get_uri)\b")
_VARIABLE = re.compile(r"\bvar\.(?:value|json)(?:\.get\(|\.|\[)\W*([\w.-]+)")


def is_secret_name(name: str) -> bool:
    """Say whether an argument, header or query parameter of this name holds a secret."""
    name = name.replace("-", "_")
    return not name.endswith("conn_id") and (redact("?", name) != "?" or bool(_HTTP_SECRET.search(name)))


def is_secret(name: str, text: str) -> bool:
    """Say whether the argument ``name`` has a secret in ``text``, or a template that will give one."""
    # By name and by form, not by value: a password such as "airflow" is part of many a harmless path.
    by_name = any(map(is_secret_name, [*_VARIABLE.findall(text), name]))
    return (
        by_name or without_secrets(text) != text or bool(_CONNECTION_SECRET.search(text) or _CHANNEL_TOKEN.search(text))
    )


def without_secrets(text: str) -> str:
    """Return a URL, connection string, form or JSON body as it is whatever its passwords and tokens are."""
    return _PASSWORD.sub(r"\1\2***", _FIELD.sub(_without_value, text))


def _without_value(field: re.Match[str]) -> str:
    if not is_secret_name(field[1] or field[2]):
        return field[0]
    return f"{field[1]}=***" if field[1] else f'"{field[2]}": "***"'


def without_credentials(url: str) -> str:
    """Return ``url`` without the user, password and query, any of which may be a secret."""
    return _URL_QUERY.sub("", _URL_USER.sub("", url)) if "://" in url else url


def masked(text: str) -> str:
    """Return a message without the secrets that Airflow knows of, those that show by their form, and any URL's user."""
    return _URL_USER.sub("***@", without_secrets(str(redact(text))))


def safe_line(text: object) -> str:
    """Return ``text`` as one line without secrets, fit to be logged or stored."""
    return one_line(masked(str(text)))
