"""
Refuses a hook that could not work in the triggerer, or whose arguments would put a secret into Airflow's database.

The triggerer must be able to import the hook's class, and Airflow must be able to serialize the hook's arguments.
Secrets are recognised only by their names and their form. A hook is checked when the DAG is parsed, for
``deferrable=True`` and for ``watch=True``. It is checked again before a deferral, as a template may bring in a secret.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow.sdk import XComArg, conf

from airflow_provider_sensors.common.redaction import leaves, secret_in
from airflow_provider_sensors.common.serializable import Serializable, pack, parameters_of
from airflow_provider_sensors.compat.sdk import deserialize, serialize


def require_deferrable(hook: Serializable, option: str = "deferrable=True", not_secret: Collection[str] = ()) -> None:
    """Raise ``ValueError``, naming the fix, if ``hook`` cannot be sent to the triggerer as ``option`` asks."""
    cls = type(hook)
    if not _importable(cls):
        raise ValueError(
            f"The triggerer cannot import {cls.__qualname__}: it is defined in a function, a DAG file or the DAG "
            f"folder. Move it to the top level of a module that is installed or in the plugins folder, "
            f"or drop {option}."
        )
    packed = pack(hook)
    # The triggerer's copy of the hook is built without the arguments that ``worker_only`` names.
    if needed := [name for name in cls.worker_only if _is_required(cls, name)]:
        raise ValueError(f"{needed[0]!r} of {cls.__name__} is worker_only, so it needs a default for the triggerer.")
    for name, value in leaves(packed["arguments"]):
        if isinstance(value, str) and (suspect := secret_in(name, value, not_secret)) is not None:
            raise ValueError(
                f"{name!r} of {cls.__name__} looks like a secret, and Airflow stores a trigger's arguments. Keep it "
                f"in a connection that the hook reads through conn_id, or drop {option}.{how_to_allow(suspect)}"
            )
        if not _serializable(value):
            raise ValueError(
                f"{name!r} of {cls.__name__} is a {type(value).__name__}, which cannot be sent to the triggerer. "
                f"Pass plain values and build it in the hook, or drop {option}."
            )
    for name in packed["nested"]:
        require_deferrable(hook.constructor_arguments()[name], option, not_secret)


def how_to_allow(suspect: str | None) -> str:
    """Return the sentence that tells the user how to allow a value which ``secret_in`` took for a secret."""
    return f" If it is no secret, give the sensor not_secret=[{suspect!r}]." if suspect else ""


def _is_required(cls: type, name: str) -> bool:
    parameter = parameters_of(cls).get(name)
    return parameter is not None and parameter.default is parameter.empty


def _serializable(value: Any) -> bool:
    if value is None or isinstance(value, str | int | float | XComArg):
        return True
    try:
        deserialize(serialize(value))
    except (TypeError, ImportError):
        return False
    return True


def _importable(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    # Airflow imports a DAG file under a module name that starts with ``unusual_prefix_``.
    if file is None or "<locals>" in cls.__qualname__ or cls.__module__.startswith(("__main__", "unusual_prefix_")):
        return False
    # Going up one folder for each package leads to the entry of ``sys.path`` from which the module came.
    depth = cls.__module__.count(".") + (Path(file).stem == "__init__")
    return _triggerer_has(Path(file).parents[depth].resolve())


def is_in_dag_folder(module: str) -> bool:
    """Say whether a top-level module is in a DAG folder that the triggerer cannot import from. It is not imported."""
    spec = None if module in sys.stdlib_module_names else find_spec(module)
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    return not all(_triggerer_has(Path(place).parent.resolve()) for place in places)


def _triggerer_has(root: Path) -> bool:
    """Say whether the triggerer can import from the folder ``root``. DAG folders are not on its path by default."""
    on_every_path = [conf.get("core", "plugins_folder"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    if root.name in ("site-packages", "dist-packages") or any(root == Path(p).resolve() for p in on_every_path if p):
        return True
    return not any(root.is_relative_to(Path(folder).resolve()) for folder in _dag_folders())


def _dag_folders() -> list[str]:
    import tempfile

    bundles: Any = conf.getjson("dag_processor", "dag_bundle_config_list", fallback=None) or []
    clones = conf.get("dag_processor", "dag_bundle_storage_path", fallback=None)
    return [
        conf.get("core", "dags_folder"),
        clones or os.path.join(tempfile.gettempdir(), "airflow", "dag_bundles"),
        *filter(None, (bundle.get("kwargs", {}).get("path") for bundle in bundles)),
    ]
