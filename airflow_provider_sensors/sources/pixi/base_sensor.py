"""
Defines the base class of ``PixiSensor`` and ``PixiChangeSensor``, with the arguments that describe the environment.

``make_job`` turns those arguments and the user's function into a ``Job``, which is all that a worker or the triggerer
needs to call the function. The job names the Variables and connections that it needs, and does not hold their values.
Each subclass adds the function's own arguments, and calls ``arguments.check``.
"""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.runtime.check_sensor import CheckSensor
from airflow_provider_sensors.runtime.functions.context import portable_context
from airflow_provider_sensors.sources.pixi import arguments
from airflow_provider_sensors.sources.pixi.job import Job, as_json, json_part
from airflow_provider_sensors.sources.pixi.scripts.runner import encode

#: Where the function runs, for messages.
WHERE = "the Pixi environment"
#: Maps an environment variable, such as PIXI_CACHE_DIR, to the argument that names the Airflow Variable with its value.
_CACHES = {f"{tool.upper()}_CACHE_DIR": f"{tool}_cache_dir_variable" for tool in ("pixi", "uv", "pip")}


class BasePixiSensor(CheckSensor):
    """
    Has the arguments that describe the Pixi environment in which a function runs.

    Name the environment in one way: by ``pixi_project_path``, by ``pixi_toml_path``, or inline, by listing its
    packages. Relative paths start at the DAG file's folder.

    :param preload: Modules to import once for each wait. Without it, each poke imports for itself.
    :param pixi_project_path: The folder of a project, which must include Python. (templated)
    :param pixi_toml_path: A project's ``pixi.toml`` or ``pyproject.toml``. (templated)
    :param environment: Which of the project's environments to use. (templated)
    :param lock_mode: ``"locked"`` fails if the project's lock file is out of date, and ``"frozen"`` uses the file as
        it is. By default, pixi decides. (templated)
    :param dependencies: Inline conda packages, such as ``["numpy>=2", "conda-forge::gdal 3.*"]``, or a dict as in
        ``pixi.toml``. Unless they include Python, the environment gets the worker's version of it.
    :param pypi_dependencies: Inline PyPI packages, given like ``requirements`` or as a dict as in ``pixi.toml``.
        (templated)
    :param requirements: Inline PyPI packages, as pip's requirement lines without options, or as the paths of ``.txt``
        files of such lines. (templated)
    :param channels: The channels of an inline environment. Default: conda-forge. A project ignores them.
    :param platforms: The platforms of an inline environment. Default: that of the machine. A project ignores them.
    :param pypi_options: The inline manifest's ``[pypi-options]``, such as ``{"index-url": ...}``.
    :param conda_pypi_map: The inline manifest's ``conda-pypi-map``. With ``{}``, pixi downloads no map. That is the
        default when Python is the only conda package.
    :param env_cache_path: The folder in which to keep inline environments. Default: the user's cache folder.
    :param cleanup_temp_manifest: Remove an inline environment whenever the wait ends or leaves the process, unless
        ``env_cache_path`` is set.
    :param pixi_binary: The path of pixi, or its name on ``PATH``.
    :param env_vars: Environment variables, such as ``{"TZ": "UTC"}``. They override all others, and are not templated.
    :param env_from_variables: Environment variables from Airflow's Variables, such as ``{"REGION": "region"}``.
    :param env_from_connections: Environment variables from connections. ``"db"`` gives that connection's URI,
        ``"db.password"`` one of its fields, and ``"db.extra.cert"`` a value from its extra.
    :param pixi_conn_id: One or more connections of type ``pixi``, with credentials for private channels and indexes.
    :param pixi_cache_dir_variable: A Variable that holds ``PIXI_CACHE_DIR``. It may be missing. (templated)
    :param uv_cache_dir_variable: A Variable that holds ``UV_CACHE_DIR``. It may be missing. (templated)
    :param pip_cache_dir_variable: A Variable that holds ``PIP_CACHE_DIR``. It may be missing. (templated)
    """

    template_fields: Sequence[str] = (
        "op_args",
        "op_kwargs",
        "pixi_project_path",
        "pixi_toml_path",
        "environment",
        "lock_mode",
        "pypi_dependencies",
        "requirements",
        *_CACHES.values(),
    )
    # Each subclass takes these as arguments.
    python_callable: Any
    op_args: Any
    op_kwargs: Any

    def __init__(
        self,
        *,
        preload: Sequence[str] | str = (),
        pixi_project_path: str | os.PathLike[str] | None = None,
        pixi_toml_path: str | os.PathLike[str] | None = None,
        environment: str | None = None,
        lock_mode: str | None = None,
        dependencies: Mapping[str, Any] | Sequence[str] | None = None,
        pypi_dependencies: Mapping[str, Any] | Sequence[str] | str | None = None,
        requirements: Sequence[str] | str | os.PathLike[str] | None = None,
        channels: Sequence[str] | None = None,
        platforms: Sequence[str] | None = None,
        pypi_options: Mapping[str, Any] | None = None,
        conda_pypi_map: Mapping[str, Any] | None = None,
        env_cache_path: str | os.PathLike[str] | None = None,
        cleanup_temp_manifest: bool = False,
        pixi_binary: str | os.PathLike[str] = "pixi",
        env_vars: Mapping[str, str | os.PathLike[str]] | None = None,
        env_from_variables: Mapping[str, str] | None = None,
        env_from_connections: Mapping[str, str] | None = None,
        pixi_conn_id: str | Sequence[str] | None = None,
        pixi_cache_dir_variable: str | None = None,
        uv_cache_dir_variable: str | None = None,
        pip_cache_dir_variable: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.preload = preload
        self.pixi_project_path = arguments.as_text(pixi_project_path)
        self.pixi_toml_path = arguments.as_text(pixi_toml_path)
        self.environment = environment
        self.lock_mode = lock_mode
        self.dependencies = dependencies
        self.pypi_dependencies = pypi_dependencies
        self.requirements = arguments.as_text(requirements)
        self.channels = channels
        self.platforms = platforms
        self.pypi_options = pypi_options
        self.conda_pypi_map = conda_pypi_map
        self.env_cache_path = env_cache_path
        self.cleanup_temp_manifest = cleanup_temp_manifest
        self.pixi_binary = pixi_binary
        self.env_vars = env_vars
        self.env_from_variables = env_from_variables
        self.env_from_connections = env_from_connections
        self.pixi_conn_id = pixi_conn_id
        self.pixi_cache_dir_variable = pixi_cache_dir_variable
        self.uv_cache_dir_variable = uv_cache_dir_variable
        self.pip_cache_dir_variable = pip_cache_dir_variable
        super().__init__(**kwargs)  # This comes last, because a change sensor's constructor checks all its arguments.

    def make_job(self, function: dict[str, Any], context: Any, uses_trigger: bool, pickled: bool = False) -> Job:
        """
        Return the job that calls a function. Call this once the templates have been filled in.

        :param function: What ``describe`` returned for the function.
        :param uses_trigger: Whether Airflow will store the job in a trigger. Arguments that look like secrets are then
            refused.
        :param pickled: Whether the function's arguments and result travel as pickles, and not as JSON.
        """
        with as_configuration_error():
            args, kwargs = list(self.op_args), dict(self.op_kwargs)
            inline = arguments.inline_manifest(vars(self), locate=self._beside_dag)
            if uses_trigger:
                arguments.refuse_secrets({"op_args": args, "op_kwargs": kwargs}, inline, self.not_secret, masked=True)
            # Airflow sets these variables on a worker only, so the job takes them along to the triggerer.
            about_the_run = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_CTX_")}
            return Job(
                function=function,
                arguments=encode([args, kwargs], pickled, as_json),
                context=json_part(portable_context(context, self.python_callable, args)),
                pickled=pickled,
                preload=arguments.as_list(self.preload),
                project="" if inline else self._beside_dag(self.pixi_project_path or self.pixi_toml_path or "."),
                environment=self.environment,
                lock_mode=self.lock_mode,
                inline=inline,
                env_cache_path=self._beside_dag(self.env_cache_path) if self.env_cache_path else None,
                temporary=self.cleanup_temp_manifest and not self.env_cache_path,
                pixi_binary=os.fspath(self.pixi_binary),
                env_vars=about_the_run | json_part(self.env_vars or {}),
                optional_variables={name: key for name, field in _CACHES.items() if (key := getattr(self, field))},
                env_from_variables=dict(self.env_from_variables or {}),
                env_from_connections=dict(self.env_from_connections or {}),
                pixi_conn_ids=arguments.as_list(self.pixi_conn_id or None),
            )

    def _beside_dag(self, path: str | os.PathLike[str]) -> str:
        folder = os.path.dirname(dag.fileloc) if (dag := self.get_dag()) else ""
        return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


@contextlib.contextmanager
def as_configuration_error() -> Iterator[None]:
    """Fail the task without retries for a wrong argument that shows only at run time."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, pickle.PicklingError) as error:
        raise ConfigurationError(str(error)) from error
