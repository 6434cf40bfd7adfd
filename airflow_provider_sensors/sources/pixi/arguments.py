"""
Checks the arguments of both Pixi sensors, and builds the manifest of an inline environment from them.

An environment must be named in exactly one way: by a project's path, or inline, by its packages. ``check`` runs when
the DAG is parsed, and skips the values that a template or another task will supply. ``make_job`` calls
``inline_manifest`` again at run time, and also ``refuse_secrets`` if a trigger will store the job. ``given`` holds the
sensor's arguments by name.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from airflow_provider_sensors.common.redaction import leaves, secret_in
from airflow_provider_sensors.compat.sdk import redact
from airflow_provider_sensors.runtime.mapping import is_xcom_arg
from airflow_provider_sensors.runtime.waiting.deferrable import how_to_allow
from airflow_provider_sensors.sources.pixi import manifest, variables

_PROJECT = ("pixi_project_path", "pixi_toml_path")
_PYPI = ("pypi_dependencies", "requirements")
_TABLES = ("dependencies", "channels", "platforms", "pypi_options", "conda_pypi_map")
#: The arguments that name the environment.
ENVIRONMENT = (*_PROJECT, *_PYPI, *_TABLES)
#: Matches a requirement that is the path of a file. If it were taken for a package, pixi would install whatever PyPI
#: has as "requirements.txt".
_REQUIREMENTS_FILE = re.compile(r"(?i)[^-][^#\n]*\.txt")


def check(given: Mapping[str, Any], uses_trigger: bool, complete: bool = True) -> None:
    """
    Refuse the arguments that are wrong whatever the templates give.

    :param uses_trigger: Whether Airflow will store the arguments in a trigger, so that they must hold no secret.
    :param complete: False for a mapped sensor whose environment another task may name.
    """
    for module in as_list(given.get("preload")):
        if not (isinstance(module, str) and all(map(str.isidentifier, module.split(".")))):
            raise ValueError(f'preload must name modules as import does, such as ["s3fs"]; got {module!r}.')
    for name in ("env_vars", "env_from_variables", "env_from_connections"):
        variables.check_names(name, given.get(name))
    for reference in (given.get("env_from_connections") or {}).values():
        variables.split_reference(reference)
    inline = inline_manifest(given, complete)
    if uses_trigger:
        stored = {name: given.get(name) for name in ("op_args", "op_kwargs", "env_vars")}
        refuse_secrets(stored, inline, given.get("not_secret", ()))


def as_list(value: Any) -> list[Any]:
    """Return an argument that may be None, one value or several."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def inline_manifest(
    given: Mapping[str, Any], complete: bool = True, locate: Callable[[str], str] | None = None
) -> dict[str, Any] | None:
    """
    Return the tables of the inline manifest, or None for a project.

    :param locate: Returns the path of a requirements file. It is None while the DAG is parsed, when files and
        templates are left for later.
    """

    def known(name: str) -> Any:
        is_late = any(is_xcom_arg(leaf) or "{" in str(leaf) for _, leaf in leaves(given.get(name)))
        return None if is_late and not locate else given.get(name)

    if (lock_mode := known("lock_mode")) not in (None, "", "locked", "frozen"):
        raise ValueError(f'lock_mode must be "locked", "frozen" or None; got {lock_mode!r}.')
    if not _is_inline(given, complete):
        return None
    if lock_mode or known("environment"):
        raise ValueError("environment and lock_mode are for pixi_project_path or pixi_toml_path, not for inline.")
    pypi = []
    for packages in (each for name in _PYPI for each in as_list(known(name))):
        if not (isinstance(packages, os.PathLike) or _REQUIREMENTS_FILE.fullmatch(str(packages))):
            pypi.append(packages)
        elif locate:
            pypi.append(manifest.read_requirements(locate(packages)))
    return manifest.tables(pypi=pypi, **{name: given.get(name) for name in _TABLES})


def _is_inline(given: Mapping[str, Any], complete: bool) -> bool:
    """Say whether the environment is listed inline. Refuse it unless it is named in exactly one way."""
    projects = [name for name in _PROJECT if given.get(name) is not None]
    inline = [name for name in (*_PYPI, *_TABLES) if given.get(name) is not None]
    if projects or not complete:
        # Channels, platforms and empty lists may come from default_args, for the DAG's inline environments.
        inline = [name for name in inline if given[name] and name not in ("channels", "platforms")]
    ways = len(projects) + bool(inline)
    if ways > 1 or (complete and not ways):
        raise ValueError(
            "Name the environment in exactly one way: pixi_project_path, pixi_toml_path, or inline dependencies, "
            f"pypi_dependencies or requirements. Got {' and '.join(projects + inline) or 'none'}."
        )
    return bool(inline)


def refuse_secrets(stored: dict[str, Any], inline: object, not_secret: Any, masked: bool = False) -> None:
    """
    Raise ``ValueError`` if something that a trigger would store looks like a secret.

    :param stored: The arguments that the trigger would store, by name.
    :param inline: The tables of the inline manifest, or None.
    :param not_secret: The sensor's argument of that name, by which the user allows a value.
    :param masked: Also refuse a value that Airflow hides in the log.
    """
    # The manifest's keys say nothing of their values: a package may well be called "secret-store".
    stored = stored | {"the inline environment": [text for _, text in leaves(inline)]}
    for name, value in leaves(stored):
        if not isinstance(value, str):
            continue
        suspect = secret_in(name, value, not_secret)
        if suspect is not None or (masked and redact(value) != value):
            raise ValueError(
                f"A value of {name!r} looks like a secret, and Airflow stores a trigger's arguments. Pass it through "
                f"env_from_connections, env_from_variables or pixi_conn_id, or drop deferrable=True."
                + how_to_allow(suspect)
            )
