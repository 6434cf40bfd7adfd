"""Variables and custom state backends. Whole deployments are tested in tests/live."""

import json
from unittest import mock

import pytest
from airflow.models import variable
from airflow.models.variable import Variable
from airflow.sdk.execution_time.context import _unwrap_external_ref
from cryptography.fernet import Fernet
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from airflow_provider_sensors.admin.db import stores
from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.common.errors import CursorError

WORKERS = "AIRFLOW__WORKERS__STATE_STORE_BACKEND"


class Shelf:
    """Stands for the server's backend and for the workers'."""

    def __init__(self):
        self.rows = {}

    def get(self, scope, key, *, session):
        return self.rows.get((scope.asset_id, key))

    def set(self, scope, key, value, *, session):
        self.rows[scope.asset_id, key] = value

    def serialize_asset_state_store_to_ref(self, *, value, key, scope):
        return f"{scope.name}:{json.dumps(value)}"

    def deserialize_asset_state_store_from_ref(self, stored):
        return json.loads(stored.removeprefix("cursor:"))


def test_values_that_workers_keep_elsewhere_are_followed_or_named(monkeypatch):
    monkeypatch.setattr(stores, "get_state_backend", mock.Mock(return_value=(server := Shelf())))
    monkeypatch.setenv(WORKERS, f"{__name__}.Shelf")
    store = stores.DatabaseAssetStore(7, "cursor", session=None)
    store.set("inbox", [1])
    assert _unwrap_external_ref(json.loads(server.rows[7, "inbox"])) == "cursor:[1]"
    assert (store.get("inbox"), store.get("head")) == ([1], None)
    monkeypatch.delenv(WORKERS)
    with pytest.raises(CursorError, match="state_store_backend"):
        store.get("inbox")


def test_variables_are_encrypted_and_read_back_from_the_table(monkeypatch):
    engine, key = create_engine("sqlite://"), Fernet(Fernet.generate_key())
    Variable.__table__.create(engine)
    for module in stores, variable:
        monkeypatch.setattr(module, "get_fernet", lambda: mock.Mock(wraps=key, is_encrypted=True))
    with Session(engine) as session:
        variables = stores.DatabaseVariables(session)
        for name in "a_b", "axb":
            variables.set(name, {"request": "private"})
        assert (variables.get("a_b"), variables.names("a_")) == ({"request": "private"}, ["a_b"])
        assert "private" not in session.scalar(text("select val from variable"))
        variables.delete("a_b")
        assert variables.get("a_b") is None
        key = Fernet(Fernet.generate_key())
        with pytest.raises(Refused, match="fernet_key"):
            variables.get("axb")
