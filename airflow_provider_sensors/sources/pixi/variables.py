"""
Collects the environment variables that a Pixi sensor gives to pixi and to the user's function.

Later sources override earlier sources: this process's own variables, Airflow's Variables, connections, and
``env_vars``. They are read again before each call of the function, so a rotated secret takes effect during a wait. The
type ``Variables`` means environment variables, and not Airflow's Variables.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from airflow.sdk import Variable, conf
from airflow.sdk.log import mask_secret

from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.pixi.job import Job

Variables = dict[str, str]

#: These variables are not inherited. They would select another environment, leak Airflow's packages into the Pixi
#: environment, or keep its imports slow.
_MISLEADING = re.compile(
    r"PIXI_(PROJECT_.*|ENVIRONMENT.*|IN_SHELL|PROMPT|EXE|NO_INSTALL)|CONDA_(PREFIX.*|DEFAULT_ENV|SHLVL)"
    r"|PYTHON(PATH|HOME|USERBASE|SAFEPATH|INSPECT|DONTWRITEBYTECODE)|VIRTUAL_ENV"
)
_REFERENCE = re.compile(r"(.+?)(?:\.(host|login|password|schema|port|extra)(?:\.(.+))?)?")


def check_names(argument: str, variables: Mapping[str, object] | None) -> None:
    """Refuse an argument that cannot be a set of environment variables."""
    if not isinstance(variables, Mapping | None):
        raise TypeError(f"{argument} must be a dict from a variable's name to text.")
    for name, value in (variables or {}).items():
        is_text = isinstance(name, str) and isinstance(value, str | os.PathLike)
        if not (is_text and re.fullmatch("[^=\0]+", name)) or "\0" in str(value):
            raise ValueError(f"{argument}[{name!r}]: the name and the value must be text, without NUL or = in a name.")


def split_reference(reference: str) -> tuple[Any, ...]:
    """Split ``conn``, ``conn.password`` or ``conn.extra.key`` into the connection, the field and the key."""
    match = _REFERENCE.fullmatch(reference)
    if not match or (match[3] and match[2] != "extra"):
        raise ValueError(f"{reference!r} in env_from_connections must be conn_id, conn_id.field or conn_id.extra.key.")
    return match.groups()


def variables_for(job: Job) -> Variables:
    """Return the environment variables for a job, with the present values of its Variables and connections."""
    found = _inherited(job)
    for name, key in job.optional_variables.items():
        if directory := str(Variable.get(key, default="")).strip():
            found[name] = directory
    for name, key in job.env_from_variables.items():
        if (value := Variable.get(key, default=None)) is None:
            raise ConfigurationError(f"The Variable {key!r}, for {name}, is not defined. Add it to Airflow.")
        found[name] = str(value)
    return found | _from_connections(job) | job.env_vars


def _inherited(job: Job) -> Variables:
    """
    Return the environment variables of this process that the job inherits.

    Left out are ``_MISLEADING``, Airflow's sensitive configuration options, and the connections of ``pixi_conn_id``.
    Any other ``AIRFLOW_CONN_*`` or ``AIRFLOW_VAR_*`` variable is inherited.
    """
    secret = {f"AIRFLOW__{section}__{key}".upper() for section, key in conf.sensitive_config_values}
    secret.update(f"AIRFLOW_CONN_{conn_id.upper()}" for conn_id in job.pixi_conn_ids)
    kept = {name: value for name, value in os.environ.items() if name not in secret and not _MISLEADING.fullmatch(name)}
    return kept | {"PYTHONNOUSERSITE": "1"}


def _from_connections(job: Job) -> Variables:
    # Each connection is read once, so that a login and its password never come from two sides of a rotation.
    read_once = functools.cache(get_connection)
    found = {}
    for name, reference in job.env_from_connections.items():
        conn_id, field, key = split_reference(reference)
        connection = read_once(conn_id)
        if key:
            value = connection.extra_dejson.get(key)
        else:
            value = getattr(connection, field) if field else connection.get_uri()
        if value is None:
            raise ConfigurationError(f"The connection {conn_id!r} has no {key or field}, which {name} needs.")
        found[name] = value if isinstance(value, str) else json.dumps(value)
        if field in (None, "password", "extra"):
            mask(found[name])
    return found


def mask(value: str, name: str | None = None) -> None:
    """
    Have Airflow hide ``value`` in the log. With a ``name``, it does so only if it counts that name as sensitive.

    A child's output is logged line by line, so each line of the value is masked too.
    """
    mask_secret([value, *value.splitlines()] if "\n" in value else value, name)
