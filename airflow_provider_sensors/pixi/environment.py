"""Has pixi install an environment, once, and say which variables activate it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_provider_sensors.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.pixi import cache
from airflow_provider_sensors.pixi.credentials import Credential, write_credentials
from airflow_provider_sensors.pixi.manifest import PIXI_VERSIONS, to_toml
from airflow_provider_sensors.pixi.process import SCRIPTS, Deadline, Process, log

_WAYS_TO_GET_PIXI = (
    "Install pixi (https://pixi.sh) on PATH, name it in pixi_binary, or install airflow-provider-sensors[pixi], "
    "which fetches it from conda-forge. The package called pixi on PyPI is something else."
)
#: These stand for ``lock_mode`` where a project has none. Anywhere else they would clash with the options given.
_LOCK_VARIABLES = ("PIXI_LOCKED", "PIXI_FROZEN")
# Pixi exits with 1 whatever went wrong, so only its words tell an outage from a wrong manifest.
_OUTAGE = re.compile(
    r"error sending request|error decoding response body|operation timed out|network timeout|dns error"
    r"|connection (refused|reset|closed)|HTTP status server error|\b(408 Request|429 Too Many|50[0234] [A-Z])"
)


class Environment:
    """
    A project's environment, or an inline one in a cache.

    :param path: A project's folder or manifest.
    :param name: Which of its environments to use.
    :param lock_mode: ``"locked"`` or ``"frozen"``.
    :param inline: The tables of a manifest, in the place of ``path``.
    :param cache_path: Where to keep an inline environment.
    :param temporary: Remove the inline environment on closing.
    :param binary: A path, or a name on PATH.
    """

    def __init__(
        self,
        deadline: Deadline,
        *,
        path: str | None = None,
        name: str | None = None,
        lock_mode: str | None = None,
        inline: dict[str, Any] | None = None,
        cache_path: str | None = None,
        temporary: bool = False,
        binary: str = "pixi",
    ) -> None:
        self._deadline, self._path, self._name, self._lock_mode = deadline, Path(path or ""), name, lock_mode
        self._inline, self._temporary, self._binary = inline, temporary, binary
        self._cache = Path(cache_path) if cache_path else cache.user_cache()
        self._slots = contextlib.ExitStack()
        self._pixi: str | None = None
        self._installed = False

    @property
    def folder(self) -> Path:
        """The manifest's folder."""
        return self._path if self._path.is_dir() else self._path.parent

    def activate(self, variables: dict[str, str], credentials: Sequence[Credential]) -> dict[str, str]:
        """Return ``variables`` as they are inside the environment, which the first call installs."""
        if self._installed:
            return self._shell_hook(["--as-is"], variables)
        install = self._install_inline if self._inline else self._install_project
        self.close()  # What an attempt that failed still holds.
        activated = install(variables, credentials)
        self._installed = True
        return activated

    def close(self) -> None:
        self._slots.close()
        self._pixi, self._installed = None, False

    def _install_project(self, variables: dict[str, str], credentials: Sequence[Credential]) -> dict[str, str]:
        # Given a folder without a manifest, pixi may take that of a folder above.
        if not any(each.is_file() for each in (self._path, self._path / "pixi.toml", self._path / "pyproject.toml")):
            raise ConfigurationError(
                f"There is no Pixi manifest at {self._path} on {os.uname().nodename}. It has to be on every worker "
                f"and, for a deferrable sensor, at the same path on the triggerer."
            )
        locks = self.folder / ".pixi"
        if not os.access(locks if locks.exists() else self.folder, os.W_OK):
            locks = self._slot(cache.user_cache(), str(self.folder))
        locks.mkdir(exist_ok=True)
        with cache.lock(locks / "install.lock", self._deadline):
            return self._shell_hook([f"--{self._lock_mode}"] if self._lock_mode else [], variables, credentials)

    def _install_inline(self, variables: dict[str, str], credentials: Sequence[Credential]) -> dict[str, str]:
        manifest = to_toml(self._inline or {})
        folder = self._slot(self._cache, f"{self._temporary} {manifest}", remove=self._temporary)
        self._path = folder / "pixi.toml"

        def build() -> dict[str, str]:
            self._path.write_text(manifest, encoding="utf-8")
            return self._shell_hook([], variables, credentials)

        return self._build_once(folder, build) or self._shell_hook(["--as-is"], variables)

    def _slot(self, parent: Path, content: str, remove: bool = False) -> Path:
        slot = cache.Slot(parent, content, self._deadline)
        self._slots.callback(slot.close, remove)
        return slot.folder

    def _build_once(self, folder: Path, build: Callable[[], dict[str, str]]) -> dict[str, str] | None:
        """Call ``build`` on an emptied ``folder``, unless a build has ended well there and its program still stands."""
        ready, lock = folder / "ready", folder / "install.lock"
        with cache.lock(lock, self._deadline):
            if ready.exists():
                return None
            for leftover in set(folder.iterdir()) - {lock}:
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            log.info("Building %s", folder)
            built = build()
            ready.symlink_to(python_of(built) if built else folder / "prefix/bin/pixi")
            return built

    def _shell_hook(
        self, options: list[str], variables: dict[str, str], credentials: Sequence[Credential] = ()
    ) -> dict[str, str]:
        self._pixi = self._pixi or self._find_pixi(variables)
        command = [self._pixi, "shell-hook", "--json", "--color=never", f"--manifest-path={self._path}", *options]
        command.append(f"--environment={self._name or 'default'}")
        own = {k: v for k, v in variables.items() if k not in _LOCK_VARIABLES or not (options or self._inline)}
        printed = self._run(command, own, credentials, f"Pixi cannot prepare the environment of {self._path}")
        try:
            activated: dict[str, str] = variables | json.loads(printed)["environment_variables"]
            python = python_of(activated)
        except (ValueError, KeyError) as error:
            raise ConfigurationError(f"{self._pixi} is not pixi {PIXI_VERSIONS}. {_WAYS_TO_GET_PIXI}") from error
        if not python.exists():
            raise ConfigurationError(f"The environment of {self._path} has no Python. Add python to its dependencies.")
        if re.fullmatch(r"python(2\.\d+|3\.\d)", version := python.resolve().name):
            raise ConfigurationError(f"The environment of {self._path} has {version}, and needs 3.10 or newer.")
        return activated

    def _find_pixi(self, variables: dict[str, str]) -> str:
        if found := shutil.which(os.path.expanduser(self._binary), path=variables.get("PATH")):
            return os.path.abspath(found)
        if self._binary != "pixi" or not find_spec("rattler"):
            raise ConfigurationError(f"Cannot find {self._binary!r} on {os.uname().nodename}. {_WAYS_TO_GET_PIXI}")
        channels = self._inline["workspace"]["channels"] if self._inline else []
        channel = next((each for each in channels if str(each).rstrip("/").endswith("/conda-forge")), "conda-forge")
        folder = self._slot(self._cache, f"pixi {PIXI_VERSIONS} {channel}")

        def install() -> dict[str, str]:
            script, prefix = str(SCRIPTS / "install_pixi.py"), str(folder / "prefix")
            failure = f"There is no pixi on PATH. {_WAYS_TO_GET_PIXI} Fetching it failed"
            command = [sys.executable, "-P", script, channel, f"pixi {PIXI_VERSIONS}", prefix]
            # The sensor's variables may name a proxy or certificates, but this Python is the worker's.
            own = {name: value for name, value in variables.items() if not name.startswith("PYTHON")}
            self._run(command, os.environ | own, (), failure)
            return {}

        self._build_once(folder, install)
        return str(folder / "prefix/bin/pixi")

    def _run(
        self, command: list[str], variables: dict[str, str], credentials: Sequence[Credential], failure: str
    ) -> bytes:
        with contextlib.ExitStack() as stack:
            printed = stack.enter_context(tempfile.TemporaryFile())
            scratch = stack.enter_context(tempfile.TemporaryDirectory()) if credentials else None
            if scratch:
                variables = variables | write_credentials(credentials, Path(scratch), variables)
            out = printed.fileno()
            process = Process(command, variables, self.folder, keep=[out], stdout=out, scratch=scratch)
            stack.callback(process.close)
            if code := process.wait(self._deadline):
                words = "\n".join(process.last_lines)
                outage = code < 0 or _OUTAGE.search(" ".join(words.replace("│", " ").split()))
                raise (PassingFault if outage else ConfigurationError)(f"{failure} (exit code {code}):\n{words}")
            printed.seek(0)
            return printed.read()


def python_of(activated: dict[str, str]) -> Path:
    """Return the environment's own Python. PATH would lead to the host's if there were none."""
    return Path(activated["CONDA_PREFIX"], "bin", "python")
