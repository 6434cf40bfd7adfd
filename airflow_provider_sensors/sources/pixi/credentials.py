"""
Turns Airflow connections of type ``pixi`` into the files from which pixi reads its logins to private packages.

A conda channel's login goes into a rattler credentials file, and a PyPI index's into a netrc file. ``environment.py``
has the files written to a temporary folder for the one pixi command that installs the environment. The user's function
does not get them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from airflow.sdk.log import mask_secret

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.runtime.source_hook import SourceHook

AUTH_TYPES = ("auto", "bearer_token", "conda_token", "basic_http", "netrc")


@dataclass
class Credential:
    """What pixi needs in order to log in to one host."""

    auth_type: str
    host: str
    login: str
    secret: str = field(repr=False)


class PixiHook(SourceHook):
    """
    Reads a connection of type ``pixi``: a host, a token or password, and ``auth_type`` in the extra.

    :param pixi_conn_id: The connection.
    """

    conn_name_attr = "pixi_conn_id"
    default_conn_name = "pixi_default"
    conn_type = "pixi"
    hook_name = "Pixi"

    def __init__(self, pixi_conn_id: str = default_conn_name) -> None:
        self.pixi_conn_id = pixi_conn_id

    def get_credentials(self) -> Credential:
        connection = self.get_connection(self.pixi_conn_id)
        address, login = connection.host or "", connection.login or ""
        host = urlsplit(address if "//" in address else f"//{address}").hostname
        auth_type = connection.extra_dejson.get("auth_type") or "auto"
        if auth_type == "auto":
            auth_type = "basic_http" if login else "bearer_token"
        needs = f"The connection {self.pixi_conn_id!r} needs"
        if auth_type not in AUTH_TYPES:
            raise ConfigurationError(f"{needs} an auth_type out of {', '.join(AUTH_TYPES)}; it has {auth_type!r}.")
        if not host or not connection.password:
            raise ConfigurationError(f"{needs} a host, and a token or password.")
        if auth_type in ("basic_http", "netrc") and not login:
            raise ConfigurationError(f"{needs} a login for {auth_type}.")
        mask_secret(connection.password)
        return Credential(auth_type, host, login, connection.password)


def write_credentials(credentials: Sequence[Credential], folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """
    Write these credentials into files in ``folder``, together with those that the user's usual files hold.

    Return the environment variables that point pixi to the new files. The usual files are not changed.
    """
    home = Path(variables.get("HOME") or os.path.expanduser("~"))
    files = {}
    if channels := {each.host: _channel_entry(each) for each in credentials if each.auth_type != "netrc"}:
        usual = _read(variables.get("RATTLER_AUTH_FILE") or home / ".rattler/credentials.json")
        files["RATTLER_AUTH_FILE"] = json.dumps(json.loads(usual or "{}") | channels)
    if indexes := [_netrc_entry(each) for each in credentials if each.auth_type == "netrc"]:
        # These entries come last, because pixi takes the last entry for a host.
        files["NETRC"] = "\n".join([_read(variables.get("NETRC") or home / ".netrc"), *indexes, ""])
    for name, content in files.items():
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(content, encoding="utf-8")
    return {name: str(folder / name) for name in files}


def _read(path: str | Path) -> str:
    return Path(path).read_text(encoding="utf-8-sig").strip() if os.path.isfile(path) else ""


def _channel_entry(credential: Credential) -> dict[str, object]:
    if credential.auth_type == "basic_http":
        return {"BasicHTTP": {"username": credential.login, "password": credential.secret}}
    return {"BearerToken" if credential.auth_type == "bearer_token" else "CondaToken": credential.secret}


def _netrc_entry(credential: Credential) -> str:
    login, password = (text.replace("\\", "\\\\").replace('"', '\\"') for text in (credential.login, credential.secret))
    return f'machine {credential.host} login "{login}" password "{password}"'
