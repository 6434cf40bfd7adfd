"""
Turns the packages that a Pixi sensor lists in its arguments into the manifest, or ``pixi.toml``, of its environment.

``arguments.py`` calls ``tables``, whose result travels in the job, and ``environment.py`` writes it with ``to_toml``.
The text of the manifest identifies the environment in the cache. So packages are sorted and their spellings are
normalised, and sensors that list the same packages share an environment.
"""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from airflow_provider_sensors.common.redaction import without_credentials

PIXI_VERSIONS = ">=0.69"
#: A requirements file may have this many bytes.
MAX_REQUIREMENTS = 1 << 20

#: ``[channel::]name [version [build]]``, once the spaces around its operators are gone.
_MATCH_SPEC = re.compile(
    r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.-]*+) ?"
    r"(?:(?P<version>[^ \[\]]+?)(?:(?: |(?<=[\w*])=)(?P<build>[\w*.+]+))?)?"
)
#: pip's URL of a Git repository, with its revision and subdirectory.
_GIT = re.compile(
    r"git\+(?P<git>\w+://[^/]*/[^@#]*)(?:@(?P<rev>[^#]+))?(?:#.*?subdirectory=(?P<subdirectory>[^&]+).*|#.*)?"
)

Packages = Mapping[str, Any] | Sequence[str] | str | None


def tables(
    *,
    dependencies: Packages = None,
    pypi: Iterable[Packages] = (),
    channels: Sequence[str] | None = None,
    platforms: Sequence[str] | None = None,
    pypi_options: Mapping[str, Any] | None = None,
    conda_pypi_map: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """
    Return the manifest's TOML tables as a dict. It asks for this Python's version, unless ``dependencies`` has Python.

    :param pypi: Groups of PyPI packages. Each is a dict as in ``pixi.toml``, or pip's requirement lines.
    """
    for name, value in (("dependencies", dependencies), ("channels", channels), ("platforms", platforms)):
        if isinstance(value, str):
            raise TypeError(f"{name} must be a list, not the string {value!r}.")
    conda = _table(dependencies.items() if isinstance(dependencies, Mapping) else map(_conda, dependencies or ()))
    if "python" not in map(str.lower, conda):
        conda["python"] = "{}.{}.*".format(*sys.version_info)
    workspace: dict[str, Any] = {"channels": list(channels or ["conda-forge"]), "requires-pixi": PIXI_VERSIONS}
    if platforms:
        workspace["platforms"] = list(platforms)
    # The map tells pixi which PyPI packages the conda packages already provide. Python alone provides none, so an empty
    # map spares pixi the download of its default map.
    if conda_pypi_map is not None or len(conda) == 1:
        workspace["conda-pypi-map"] = dict(conda_pypi_map or {})
    manifest = {
        "workspace": workspace,
        "dependencies": conda,
        "pypi-dependencies": _table(entry for packages in pypi for entry in _pypi_entries(packages)),
        "pypi-options": dict(pypi_options or {}),
    }
    return {name: table for name, table in manifest.items() if table}


def to_toml(manifest: Mapping[str, Any]) -> str:
    """Return the manifest as TOML. The platform is added only now, as a triggerer's may not be the worker's."""
    import tomli_w

    system = "osx" if sys.platform == "darwin" else sys.platform
    here = f"{system}-{platform.machine().replace('x86_64', '64')}"
    return tomli_w.dumps({**manifest, "workspace": {"name": "sensor", "platforms": [here], **manifest["workspace"]}})


def read_requirements(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_REQUIREMENTS + 1)
        if len(content) > MAX_REQUIREMENTS:
            raise ValueError(f"The requirements file {path} has more than {MAX_REQUIREMENTS:,} bytes.")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"The requirements file {path} is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise ValueError(f"Cannot read the requirements file {path}: {error.strerror}.") from error


def _table(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in entries:
        if table.setdefault(name, value) != value:
            raise ValueError(f"The package {name!r} is listed twice, in different ways.")
    return dict(sorted(table.items()))


def _conda(spec: str) -> tuple[str, Any]:
    compact = re.sub(r" ?([,|]) ?|([<>=~]) ", r"\1\2", " ".join(spec.split()))
    if not (match := _MATCH_SPEC.fullmatch(compact)):
        raise ValueError(
            f"Cannot read the dependency {spec!r}. Write [channel::]name [version [build]], or use a dict."
        )
    entry = {"version": match["version"] or "*", "build": match["build"], "channel": match["channel"]}
    return match["name"].lower(), _shortest(entry)


def _pypi_entries(packages: Packages) -> Iterable[tuple[str, Any]]:
    if isinstance(packages, Mapping):
        return packages.items()
    text = packages if isinstance(packages, str) else "\n".join(packages or ())
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [_pypi(line) for line in lines if line]


def _pypi(line: str) -> tuple[str, Any]:
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        raise ValueError(
            f"Cannot read the requirement {without_credentials(line)[:200]!r}. Write name[extras]version or "
            f"name @ URL, one on each line. Indexes go in pypi_options, and pip's other options are not supported."
        ) from None
    entry: dict[str, Any] = {"version": str(requirement.specifier) or "*"}
    # Pixi reads a URL only as an archive, but a path may be a folder too.
    if (url := requirement.url or "").startswith("file:"):
        entry = {"path": unquote(urlsplit(url).path)}
    elif url:
        entry = git.groupdict() if (git := _GIT.fullmatch(url)) else {"url": url}
    entry |= {"extras": sorted(requirement.extras), "env-markers": str(requirement.marker or "")}
    return canonicalize_name(requirement.name), _shortest(entry)


def _shortest(entry: dict[str, Any]) -> Any:
    """Return a package's entry without its empty fields, or only its version if it has nothing else."""
    given = {key: value for key, value in entry.items() if value}
    return given["version"] if given.keys() == {"version"} else given
