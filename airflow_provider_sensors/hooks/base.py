"""What the hooks of all sensors have in common."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.waiting.portable import Portable

if TYPE_CHECKING:
    from airflow.sdk import Connection

    from airflow_provider_sensors.waiting.check import Folder

_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?\S*")


def without_credentials(url: str) -> str:
    """Return ``url`` without the user, password and query, any of which may be a secret."""
    return _URL_SECRETS.sub("", url) if "://" in url else url


class SourceHook(Portable, BaseHook):
    """
    Owns the connection to a source. The constructor does no I/O.

    A sensor builds the hook again for each wait, from the same arguments with their templates filled in.
    """

    #: The constructor's arguments that are templates. None means all of them.
    templated: ClassVar[Sequence[str] | None] = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        BaseHook.__init__(self)  # So that a subclass need not call super().__init__().
        return self

    @property
    def source(self) -> str:
        """
        Say where the hook points, without secrets. It is shown to operators.

        A change sensor keeps what it has seen per source, so this must differ exactly when the same key would mean
        another thing. By default, any change of an argument makes a new source.
        """
        import xxhash

        arguments = self._shown(without=self.worker_only)
        return f"{type(self).__name__} {xxhash.xxh3_64_hexdigest(ascii(sorted(arguments.items())).encode())[:12]}"

    def folder(self) -> Folder | None:
        """Name a local folder whose activity should make the sensor look at once."""
        return None

    def close(self) -> None:
        """Release any connection. Called when the wait ends or moves to another process."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        try:
            return super().get_connection(conn_id)
        except AirflowNotFoundException as error:
            raise ConfigurationError(f"The connection {conn_id!r} is not defined.") from error

    def rendered(self, render: Callable[[Any], Any]) -> Self:
        """Return a hook whose templated arguments have passed through ``render``: this one, if none changes."""
        return self.rebuilt(lambda name, value: render(value) if self.is_templated(name) else value)

    def is_templated(self, name: str) -> bool:
        return self.templated is None or name in self.templated

    def serialize(self) -> dict[str, Any]:
        """Return what Airflow shows among a task's rendered templates."""
        return {"class": type(self).__name__, **self._shown(text=without_credentials)}

    def _shown(self, without: Sequence[str] = (), text: Callable[[str], str] = str) -> dict[str, Any]:
        return {k: _stable(v, text) for k, v in self.constructor_arguments().items() if k not in without}

    def __repr__(self) -> str:
        from airflow.sdk.log import redact  # type: ignore[attr-defined]

        return f"{type(self).__name__}({redact(self._shown(text=without_credentials))})"


def _stable(value: Any, text: Callable[[str], str]) -> Any:
    """Return ``value`` as JSON that is the same in every process: no addresses, no set order."""
    if isinstance(value, SourceHook):
        return {"class": type(value).__name__, **value._shown(text=text)}
    if isinstance(value, dict):
        return {str(key): _stable(inner, text) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_stable(inner, text) for inner in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return text(value)
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(value))
