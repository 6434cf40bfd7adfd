"""
Gives the API server and the command line the Variables, asset state and connections that a cursor needs.

Tasks and triggers reach the same data through ``runtime/airflow_stores.py``, so both modules must store values in the
same form. The two classes implement the protocols ``Variables`` and ``KeyValues`` of ``cursor/homes.py``.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, cast

from airflow.configuration import conf, ensure_secrets_loaded
from airflow.models.connection import Connection
from airflow.models.crypto import get_fernet
from airflow.models.dag import DagModel
from airflow.models.variable import Variable
from airflow.state import AssetScope, get_state_backend
from cryptography.fernet import InvalidToken
from sqlalchemy import delete, select

from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.common.errors import ConfigurationError, CursorError, DamagedCursor

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

#: With ``[workers] state_store_backend``, tasks store a reference under this key in the place of each value.
_REFERENCE = "__airflow_state_ref__"


def team_of(dag_id: str | None) -> str | None:
    """Return the team of a DAG, or None if it has no team or ``[core] multi_team`` is off."""
    return DagModel.get_team_name(dag_id) if dag_id and conf.getboolean("core", "multi_team") else None


class DatabaseVariables:
    """
    Reads and writes Variables in Airflow's own table, and asks no secrets backend.

    Each write is committed at once, because other writers of the cursor must see it. That commits the request's whole
    session. A session of its own would not do, since on SQLite it would wait for the request's session.

    :param dag_id: New Variables belong to this DAG's team, like the Variables that its tasks write.
    """

    def __init__(self, session: Session, dag_id: str | None = None) -> None:
        self._session, self._dag_id = session, dag_id

    def get(self, name: str, /) -> Any:
        row = self._session.execute(select(Variable._val, Variable.is_encrypted).where(Variable.key == name)).first()
        if row is None:
            return None
        try:
            return json.loads(get_fernet().decrypt(row[0].encode()) if row[1] else row[0])
        # A wrong key is no damage, so a reset must not delete the cursor.
        except (InvalidToken, RuntimeError) as error:
            raise Refused(f"The Variable {name} cannot be decrypted with this [core] fernet_key.") from error
        except ValueError as error:
            raise DamagedCursor.because(f"the Variable {name} has been edited") from error

    def set(self, name: str, value: Any, description: str = "", /) -> None:
        team = team_of(self._dag_id)
        Variable.set(name, json.dumps(value), description, team_name=team, session=self._session)
        self._session.commit()

    def delete(self, name: str, /) -> None:
        self._session.execute(delete(Variable).where(Variable.key == name))
        self._session.commit()

    def names(self, prefix: str, /) -> list[str]:
        query = select(Variable.key).where(Variable.key.startswith(prefix, autoescape=True)).order_by(Variable.key)
        return list(self._session.scalars(query))


class DatabaseAssetStore:
    """The state store of one asset, through the backend that serves tasks."""

    def __init__(self, asset_id: int, asset_name: str, session: Session) -> None:
        self._asset_name, self._session = asset_name, session
        self._scope, self._backend = AssetScope(asset_id=asset_id), get_state_backend()

    def get(self, key: str, /) -> Any:
        stored = self._backend.get(self._scope, key, session=self._session)
        value = None if stored is None else json.loads(stored)
        if not (isinstance(value, dict) and _REFERENCE in value):
            return value
        if (outside := _workers_backend()) is None:
            raise CursorError("The workers keep assets' state elsewhere. Set [workers] state_store_backend here too.")
        return outside.deserialize_asset_state_store_from_ref(value[_REFERENCE])

    def set(self, key: str, value: Any, /) -> None:
        if outside := _workers_backend():
            scope = AssetScope(name=self._asset_name)
            value = {_REFERENCE: outside.serialize_asset_state_store_to_ref(value=value, key=key, scope=scope)}
        self._backend.set(self._scope, key, json.dumps(value), session=self._session)

    def delete(self, key: str, /) -> None:
        self._backend.delete(self._scope, key, session=self._session)


def _workers_backend() -> Any:
    kind = conf.getimport("workers", "state_store_backend", fallback=None)
    return kind() if kind else None


def get_connection(conn_id: str, dag_id: str | None = None) -> Connection:
    """Return a connection from this process's secrets backends, as the team of ``dag_id`` would get it."""
    team = team_of(dag_id)
    try:
        for backend in ensure_secrets_loaded():
            if found := backend.get_connection(conn_id=conn_id, team_name=team):
                return cast(Connection, found)
    except InvalidToken as error:
        raise Refused(f"The connection {conn_id!r} cannot be decrypted with this [core] fernet_key.") from error
    raise ConfigurationError(f"The connection {conn_id!r} of cursor_conn_id is not defined here.")
