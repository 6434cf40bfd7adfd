"""
Keeps secrets out of logs, errors and rendered templates, and recognises secrets in a hook's arguments.

Any value in a URL's query, a header or ``params`` may be a secret, so ``shown_argument`` masks such values whatever
their names, and ``masked`` hides them in a poll's messages unless they are very short. Other values are judged by their
form or their name: a "credential name", such as ``password``, can mean nothing else, while a "secret name" may also be
one such as ``token``, which could mean a coin. A value with a secret name is masked, and is refused for deferral.

``identity.py`` builds stored digests on the tests of names and on ``split_query``, ``stable_text`` and
``without_password``, so a change to their results can make a sensor take its source for another.
"""

from __future__ import annotations

import contextlib
import functools
import re
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, unquote_plus

from airflow.sdk import conf

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.compat.sdk import redact

#: A password in a URL or a connection string. In an http(s) URL, a user without a password counts too. In other URLs
#: such a user may name a home folder or a container.
_PASSWORD = re.compile(r"(https?://|://[^/@\s:]*:)[^/@\s]+(?=@)|((?<![^\s;])(?i:password|pwd)=)[^\s;%:$?(][^\s;]*")
#: The user and password of a URL. It matches up to the last "@" before the host, because a password may contain "@".
_URL_USER = re.compile(r"(?<=://)[^/@\s]*@(?:[^/?\s]*@)?")
#: A query within a message, but not a JMESPath filter such as ``[?id==`1`]``.
_QUERY = re.compile(r"(?<!\[)\?(?=[\w.%$\[\]&-]{1,200}=(?!=))(\S*[^\s'\")])")
#: An argument that is a URL or a path, and its query.
_ADDRESS = re.compile(r"(\w+://[^?]*|(?:[^\s?{]|\{[^}]*\})*(?<![\[(])(?=\?[\w.%$\[\]&-]+=))\?(.*)", re.DOTALL)
#: A conda channel's URL with a token in its path.
_CHANNEL_TOKEN = re.compile(r"https?://[^/\s]*/t/\w\w-[\w-]{20,}/")
#: A named value within text: in a URL's query, a form or a JSON body.
_FIELD = re.compile(r'(?:^|(?<=[?&]))([\w.-]+)=[^&\s]+|"([\w.-]+)"\s*:\s*"[^"]+"')
#: A template that reads a secret from a connection.
_CONNECTION_SECRET = re.compile(r"\{[{%][^}]*\bconn\b[^}]*\b(?:password|extra|extra_dejson|get_uri)\b")
#: A template's reference to a Variable. The group is the Variable's name.
_VARIABLE = re.compile(r"\bvar\.(?:value|json)(?:\.get\(|\.|\[)\W*([\w.-]+)")

_CREDENTIAL = (
    r"pass(word|wd|phrase)|(^|_)(pwd|authorization|bearer|cookies?|credentials?|jwt|sig|signature|auth(_header)?)"
    r"|(access|api|app|application|client|functions|private|secret|service|subscription)_?(key|secret)"
    r"|(access|api|auth|bearer|oauth|private|refresh|sas|security|session)_?token|keyfile_dict"
)
#: A name that can only be a credential's. This pattern and the next are slow to compile, so they stay text until their
#: first use.
_CREDENTIAL_NAME = f"({_CREDENTIAL})$"
#: A name that looks like a secret's. A word such as "token", "secret" or "dsn" may also name a coin, an entry in a
#: vault or a database.
_SECRET_WORD = f"({_CREDENTIAL}|token|secret|(^|_)dsn|connection_string|service_account|webhook_url)(_|$)"
#: A name that ends in one of these words, such as ``token_url``, describes a secret and does not hold it.
_ABOUT = re.compile(r"_(id|name|type|kind|method|path|file|table|column|field|param|endpoint|(?<!webhook_)ur[il])$")
#: The name of an argument that holds a URL or a path on a web server.
_ADDRESS_NAME = re.compile(r"(^|_)(endpoint|manifest|ur[il])$")
#: The name of an argument whose values are sent in a request.
_REQUEST_PART = re.compile(r"(^|_)(params|headers?|cookies)$")
#: ``values_to_hide`` skips a value with fewer characters. It is unlikely to be a secret, and hiding it everywhere would
#: garble messages.
_SHORTEST_HIDDEN = 6
_hidden_values: ContextVar[Collection[str]] = ContextVar("hidden_values", default=())


@functools.lru_cache(maxsize=1024)
def words(name: str) -> str:
    """Return ``X-Api-Key`` or ``apiKey`` as lower-case words joined by underscores."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).lower()


def is_credential_name(name: str) -> bool:
    """Say whether a value of this name can be nothing but a credential."""
    return bool(re.search(_CREDENTIAL_NAME, words(name)))


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Say whether a value of this name looks like a secret. Airflow's settings play no part."""
    return bool(re.search(_SECRET_WORD, name := words(name))) and not _ABOUT.search(name)


def secret_in(name: str, text: str, not_secret: Collection[str] = ()) -> str | None:
    """
    Find a secret in ``text``, which is the value of the argument ``name``, or a template that will give a secret.

    Callers use this to refuse an argument that a trigger would store. The values that Airflow masks play no part,
    because a password such as "airflow" is in many harmless paths.

    :param not_secret: The names that the user has declared harmless.
    :return: None if there is no secret. Otherwise the name that looks like a secret's, or "" if the form of the text
        shows a secret, which ``not_secret`` cannot allow.
    """
    if without_password(text) != text or _CONNECTION_SECRET.search(text) or _CHANNEL_TOKEN.search(text):
        return ""
    allowed = [not_secret] if isinstance(not_secret, str) else not_secret
    listed = [words(each.strip()) for each in conf.get("core", "sensitive_var_conn_names", fallback="").split(",")]
    for each in (name, *_VARIABLE.findall(text), *(a or b for a, b in _FIELD.findall(text))):
        is_listed = not each.endswith("conn_id") and any(word in words(each) for word in listed if word)
        if each not in allowed and (is_listed or is_secret_name(each)):
            return each
    return None


def without_password(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def without_credentials(url: str) -> str:
    """Return ``url`` without the user, password and query, any of which may be a secret."""
    return re.sub(r"\?\S*", "", _URL_USER.sub("", url)) if "://" in url else url


def split_query(text: str, name: str = "") -> tuple[str, str]:
    """Split an argument into an address and its query. The query is empty unless the name or form shows an address."""
    if _ADDRESS_NAME.search(words(name)):
        return text.partition("?")[::2]
    address = _ADDRESS.fullmatch(text) if "?" in text else None
    return (address[1], address[2]) if address else (text, "")


def _fragment(text: str, name: str) -> str:
    """Return the fragment of an argument that is a web address, or else "". In other paths, "#" is part of a name."""
    on_web = re.match(r"(?i)https?://", text) or (_ADDRESS_NAME.search(words(name)) and "://" not in text)
    return text.partition("#")[2] if on_web else ""


def is_pair(value: Any) -> bool:
    """Say whether ``value`` may be a name and its value, as in ``params=[("id", 7)]``."""
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """
    Yield a name and a value for each value in nested containers.

    The name is the nearest key above the value, or else ``name``. In a list of pairs, the first element of each pair is
    yielded as a value, and is also the key of the second.
    """
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, str(key))
    elif isinstance(value, list | tuple | set | frozenset):
        for inner in value:
            if is_pair(inner):
                yield name, inner[0]
                yield from leaves(inner[1], inner[0])
            else:
                yield from leaves(inner, name)
    else:
        yield name, value


def shown_argument(name: str, value: Any) -> Any:
    """Return a hook's argument as JSON that may be shown. A mapping or a query keeps only its names."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return dict.fromkeys(map(str, value), "***")
    if _REQUEST_PART.search(words(name)) or name in ("data", "json", "body", "parameters") or is_secret_name(name):
        return "***"
    if isinstance(value, list | tuple | set | frozenset):
        items = [[each[0], "***"] if is_pair(each) else shown_argument(name, each) for each in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, int | float):
        return value
    address, query = split_query(stable_text(value), name)
    address = _masked_by_form(address)
    if fragment := _fragment(address, name):
        address = address.removesuffix(fragment) + "***"
    return address + (f"?{_names_only(query)}" if query else "")


def stable_text(value: object) -> str:
    """Return an object as text that is the same in every process, and whichever module defines its class."""
    if isinstance(value, str):
        return value
    text = getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(value))
    return text.replace(f"<{type(value).__module__}.", "<")


def _names_only(query: str) -> str:
    """Replace each value in a query by ``***``."""
    return "&".join(re.sub(r"(?s)^([\w.%$\[\]-]+=(?!=|$))?.*", r"\1***", each, count=1) for each in query.split("&"))


def _masked_by_form(text: str) -> str:
    """Mask what the text itself shows to be a possible secret: queries, passwords and fields with secret names."""

    def without_value(field: re.Match[str]) -> str:
        if not is_secret_name(field[1] or field[2]):
            return field[0]
        return f"{field[1]}=***" if field[1] else f'"{field[2]}": "***"'

    text = _QUERY.sub(lambda query: f"?{_names_only(query[1])}", _FIELD.sub(without_value, text))
    return _URL_USER.sub("***@", without_password(text))


def masked(text: str) -> str:
    """
    Mask in a message the secrets that Airflow knows, the values given to ``hiding``, and any URL's user and query.
    """
    for value in _hidden_values.get():
        text = text.replace(value, "***")
    return _masked_by_form(str(redact(text)))


def safe_line(text: object) -> str:
    """Return ``text`` as one line without secrets, which may be logged or stored."""
    return one_line(masked(str(text)))


def error_line(error: BaseException) -> str:
    """Return an error's class and message as one line without secrets."""
    return safe_line(f"{type(error).__name__}: {error}")


def values_to_hide(owner: object) -> list[str]:
    """
    Return the values to give to ``hiding``, in each spelling that a message may use, longest first.

    They are the values of queries, fragments, headers, cookies and ``params``, and the values with secret names.

    :param owner: A hook or a check. The hooks among its arguments are searched too.
    """
    spellings: set[str] = set()
    for value in _sent_values(owner):
        if len(value) >= _SHORTEST_HIDDEN:
            quoted = quote(value, safe="", errors="replace")
            spellings |= {value, quoted, quoted.replace("%20", "+"), unquote_plus(value), repr(value)[1:-1]}
    return sorted(filter(str.strip, spellings), key=len, reverse=True)


@contextlib.contextmanager
def hiding(values: Collection[str]) -> Iterator[None]:
    """
    Have ``masked`` hide ``values`` too, within this block and only in the current context.

    Airflow's own masker is not used, because it would hide the values from every trigger in the same triggerer.
    """
    token = _hidden_values.set(values)
    try:
        yield
    finally:
        _hidden_values.reset(token)


def _sent_values(owner: Any) -> Iterator[str]:
    for name, argument in owner.constructor_arguments().items():
        if hasattr(argument, "constructor_arguments"):
            yield from _sent_values(argument)
            continue
        is_sent = _REQUEST_PART.search(words(name))
        for key, value in leaves(argument, name):
            if isinstance(value, str):
                yield from (each.partition("=")[2] or each for each in split_query(value, key)[1].split("&"))
                yield _fragment(value, key)
                if is_sent or is_secret_name(key):
                    yield from (value, value.rpartition(" ")[2])  # The second value drops a prefix such as "Bearer".


def mask_error(error: BaseException) -> bool:
    """
    Mask secrets in ``error`` in place, because Airflow logs an error with all its causes.

    If a secret shows anywhere in that chain, the causes are cut off and kept as a masked note. Return False if the
    error still shows a secret. The caller must then raise another error in its place.
    """
    if not _shows_secret(error):
        return True
    if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error.add_note("Caused by:\n" + "".join(traceback.format_exception(cause))[-8000:])
    error.__cause__ = error.__context__ = None
    if notes := getattr(error, "__notes__", None):
        error.__notes__ = [masked(str(note)) for note in notes]
    error.args = tuple(each if masked(str(each)) == str(each) else masked(str(each)) for each in error.args)
    return not _shows_secret(error)


def _shows_secret(error: BaseException) -> bool:
    """Search the error and its chain. Suppressed causes count too, because some log handlers show them."""
    chain = [error]
    for each in chain:
        if any(masked(text) != text for text in map(str, [each, *getattr(each, "__notes__", ())])):
            return True
        inner = [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        chain += [other for other in inner if other is not None and other not in chain]
    return False
