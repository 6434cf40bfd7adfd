"""
Has pixi install a job's environment, and gets the environment variables that activate it, for ``PixiCheck``.

The environment is a project, whose manifest the user keeps, or is inline, in which case its manifest is written to a
folder from ``cache.py``. With the activated variables, each poll can start the environment's Python without pixi. A
pixi command that fails is a transient error if it was killed or its output shows an outage, and a
``ConfigurationError`` otherwise.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.sources.pixi import cache
from airflow_provider_sensors.sources.pixi.credentials import Credential, write_credentials
from airflow_provider_sensors.sources.pixi.job import Job
from airflow_provider_sensors.sources.pixi.manifest import PIXI_VERSIONS, to_toml
from airflow_provider_sensors.sources.pixi.process import SCRIPTS, Deadline, Process
from airflow_provider_sensors.sources.pixi.variables import Variables, mask

_WAYS_TO_GET_PIXI = (
    "Install pixi (https://pixi.sh) on PATH, name it in pixi_binary, or install airflow-provider-sensors[pixi], "
    "which fetches it from conda-forge. The package called pixi on PyPI is something else."
)
#: Pixi gets these variables only when it installs a project that has no ``lock_mode``. Elsewhere they would clash with
#: its options, or with an inline environment that has no lock file yet.
_LOCK_VARIABLES = ("PIXI_LOCKED", "PIXI_FROZEN")
#: Pixi exits with 1 whatever went wrong, so only its message tells an outage from a wrong manifest.
_OUTAGE = re.compile(
    r"error sending request|error decoding response body|operation timed out|network timeout|dns error"
    r"|connection (refused|reset|closed)|HTTP status server error|\b(408 Request|429 Too Many|50[0234] [A-Z])"
)


class Environment:
    """The environment of a job: a project's own, or an inline one in a cache."""

    def __init__(self, job: Job, deadline: Deadline) -> None:
        self._job, self._deadline = job, deadline
        #: The manifest, or its folder.
        self._path = Path(job.project)
        self._cache = Path(job.env_cache_path or cache.user_cache())
        self._folders_in_use = contextlib.ExitStack()
        #: The variables that the last activation was given, and those that it returned. While ``_given`` is empty, the
        #: next activation installs the environment.
        self._given: Variables = {}
        self._activated: Variables = {}

    @property
    def folder(self) -> Path:
        """The manifest's folder."""
        return self._path if self._path.is_dir() else self._path.parent

    def activate(self, variables: Variables, credentials: Sequence[Credential]) -> Variables:
        """
        Return ``variables`` as they are inside the environment.

        The first call installs the environment if need be, and only that call uses ``credentials``. Later calls run
        pixi again only if a variable has changed.
        """
        if variables == self._given:
            return self._activated
        for name in self._job.env_vars | self._job.env_from_variables | self._job.env_from_connections:
            mask(variables[name], name)
        if not self._given:
            self.close()  # An attempt that failed may still hold its folders.
            install = self._install_inline if self._job.inline else self._install_project
            self._activated = install(variables, credentials)
        else:
            self._activated = self._shell_hook(["--as-is"], variables)
        self._given = variables
        return self._activated

    def close(self) -> None:
        """Release the folders in the cache. A temporary environment is removed, unless another sensor is using it."""
        self._folders_in_use.close()
        self._given = {}

    def _install_project(self, variables: Variables, credentials: Sequence[Credential]) -> Variables:
        # Given a folder without a manifest, pixi may take the manifest of a folder above it.
        if not any(each.is_file() for each in (self._path, self._path / "pixi.toml", self._path / "pyproject.toml")):
            raise ConfigurationError(
                f"There is no Pixi manifest at {self._path} on {os.uname().nodename}. It has to be on every worker "
                f"and, for a deferrable sensor, at the same path on the triggerer."
            )
        locks = self.folder / ".pixi"
        if not os.access(locks if locks.exists() else self.folder, os.W_OK):
            locks = self._cached_folder(str(self.folder), cache.user_cache())
        locks.mkdir(exist_ok=True)
        with cache.lock(locks / "install.lock", self._deadline):
            return self._shell_hook([f"--{self._job.lock_mode}"] if self._job.lock_mode else [], variables, credentials)

    def _install_inline(self, variables: Variables, credentials: Sequence[Credential]) -> Variables:
        manifest, temporary = to_toml(self._job.inline or {}), self._job.temporary
        folder = self._cached_folder(f"{temporary} {manifest}", self._cache, temporary)
        self._path = folder / "pixi.toml"
        with cache.needs_build(folder, self._deadline) as is_needed:
            if is_needed:
                self._path.write_text(manifest, encoding="utf-8")
                activated = self._shell_hook([], variables, credentials)
                (folder / cache.READY).symlink_to(python_of(activated))
                return activated
        return self._shell_hook(["--as-is"], variables)

    def _cached_folder(self, content: str, parent: Path, temporary: bool = False) -> Path:
        return self._folders_in_use.enter_context(cache.folder_for(content, parent, self._deadline, temporary))

    def _shell_hook(
        self, options: list[str], variables: Variables, credentials: Sequence[Credential] = ()
    ) -> Variables:
        """Run ``pixi shell-hook``, and return the activated variables. Without ``--as-is``, it installs first."""
        pixi = self._find_pixi(variables)
        command = [pixi, "shell-hook", "--json", "--color=never", f"--manifest-path={self._path}", *options]
        command.append(f"--environment={self._job.environment or 'default'}")
        clashing = _LOCK_VARIABLES if options or self._job.inline else ()
        for_pixi = {name: variables[name] for name in variables if name not in clashing}
        printed = self._run(command, for_pixi, f"Pixi cannot prepare the environment of {self._path}", credentials)
        try:
            activated: Variables = variables | json.loads(printed)["environment_variables"]
            python = python_of(activated)
        except (ValueError, KeyError) as error:
            raise ConfigurationError(f"{pixi} is not pixi {PIXI_VERSIONS}. {_WAYS_TO_GET_PIXI}") from error
        if not python.exists():
            raise ConfigurationError(f"The environment of {self._path} has no Python. Add python to its dependencies.")
        if re.fullmatch(r"python(2\.\d+|3\.\d)", version := python.resolve().name):
            raise ConfigurationError(f"The environment of {self._path} has {version}, and needs 3.10 or newer.")
        return activated

    def _find_pixi(self, variables: Variables) -> str:
        """Return the path of pixi. If there is none and py-rattler is installed, fetch it into the cache."""
        binary = self._job.pixi_binary
        if found := shutil.which(os.path.expanduser(binary), path=variables.get("PATH")):
            return os.path.abspath(found)
        if binary != "pixi" or not find_spec("rattler"):
            raise ConfigurationError(f"Cannot find {binary!r} on {os.uname().nodename}. {_WAYS_TO_GET_PIXI}")
        channels = self._job.inline["workspace"]["channels"] if self._job.inline else []
        channel = next((each for each in channels if str(each).rstrip("/").endswith("/conda-forge")), "conda-forge")
        requirement = f"pixi {PIXI_VERSIONS}"
        folder = self._cached_folder(f"{requirement} {channel}", self._cache)
        pixi = f"{folder}/prefix/bin/pixi"
        with cache.needs_build(folder, self._deadline) as is_needed:
            if is_needed:
                command = [sys.executable, "-P", f"{SCRIPTS}/install_pixi.py", channel, requirement, f"{folder}/prefix"]
                # The sensor's variables may name a proxy or certificates. Its PYTHON* variables are meant for the
                # environment's Python, and this script runs with Airflow's.
                own = {name: variables[name] for name in variables if not name.startswith("PYTHON")}
                failure = f"There is no pixi on PATH. {_WAYS_TO_GET_PIXI} Fetching it failed"
                self._run(command, os.environ | own, failure)
                (folder / cache.READY).symlink_to(pixi)
        return pixi

    def _run(
        self, command: list[str], variables: Variables, failure: str, credentials: Sequence[Credential] = ()
    ) -> bytes:
        """Return a command's standard output. If the command fails, the error's message starts with ``failure``."""
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryDirectory() as scratch:
            variables = variables | write_credentials(credentials, Path(scratch), variables)
            out = printed.fileno()
            with contextlib.closing(Process(command, variables, self.folder, [out], out, scratch)) as process:
                code = process.wait(self._deadline)
            if code:
                message = "\n".join(process.last_lines)
                unwrapped = " ".join(message.replace("│", " ").split())  # Pixi wraps its lines inside a frame.
                kind = PassingFault if code < 0 or _OUTAGE.search(unwrapped) else ConfigurationError
                raise kind(f"{failure} (exit code {code}):\n{message}")
            printed.seek(0)
            return printed.read()


def python_of(activated: Variables) -> Path:
    """Return the path of the environment's own Python. A search of PATH could find a Python outside the environment."""
    return Path(activated["CONDA_PREFIX"], "bin", "python")
