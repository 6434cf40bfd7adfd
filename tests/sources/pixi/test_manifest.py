"""From a sensor's arguments to a manifest."""

import sys
import tomllib

import pytest
from rattler import Subdir

from airflow_provider_sensors.sources.pixi.manifest import MAX_REQUIREMENTS, read_requirements, tables, to_toml


def test_the_defaults():
    manifest = tomllib.loads(to_toml(tables(pypi=[["s3fs"]])))
    assert manifest["dependencies"] == {"python": "{}.{}.*".format(*sys.version_info)}
    workspace = manifest["workspace"]
    assert (workspace["channels"], workspace["platforms"]) == (["conda-forge"], [str(Subdir.current())])
    assert workspace["conda-pypi-map"] == {}


def test_the_map_is_downloaded_only_for_other_conda_packages_beside_pypi_ones():
    assert "conda-pypi-map" not in tables(dependencies=["numpy"], pypi=["s3fs"])["workspace"]
    given = {"conda-forge": "map.json"}
    assert tables(dependencies=["numpy"], conda_pypi_map=given)["workspace"]["conda-pypi-map"] == given


@pytest.mark.parametrize(
    ("spec", "entry"),
    [
        ("python", "*"),
        ("Python=3.12", "=3.12"),
        ("python==3.12.1", "==3.12.1"),
        ("python 3.12.*", "3.12.*"),
        (" python >= 3.10, <3.13 ", ">=3.10,<3.13"),
        ("python=3.12=*_cpython", {"version": "=3.12", "build": "*_cpython"}),
        ("conda-forge::python 3.* h1*", {"version": "3.*", "build": "h1*", "channel": "conda-forge"}),
    ],
)
def test_match_specs(spec, entry):
    assert tables(dependencies=[spec])["dependencies"] == {"python": entry}


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("A_b", "*"),
        ("a-b >= 2  # why", ">=2"),
        ("a.b[y,x]==1", {"version": "==1", "extras": ["x", "y"]}),
        ("a-b; os_name == 'posix'", {"version": "*", "env-markers": 'os_name == "posix"'}),
        ("a-b @ https://example.org/a.whl#sha256=1", {"url": "https://example.org/a.whl#sha256=1"}),
        ("a-b @ file:///my%20packages/a", {"path": "/my packages/a"}),
        ("a-b @ git+ssh://git@example.org/a.git", {"git": "ssh://git@example.org/a.git"}),
        (
            "a-b @ git+https://example.org/a.git@v/1#egg=a&subdirectory=s",
            {"git": "https://example.org/a.git", "rev": "v/1", "subdirectory": "s"},
        ),
    ],
)
def test_requirements(line, entry):
    assert tables(pypi=[f"# first\n\n{line}\n", [line]])["pypi-dependencies"] == {"a-b": entry}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dependencies": "numpy"}, "must be a list"),
        ({"channels": "conda-forge"}, "must be a list"),
        ({"dependencies": ["numpy[build=1]"]}, "Cannot read the dependency"),
        ({"pypi": [["a==1", "A==2"]]}, "'a' is listed twice"),
        ({"pypi": ["--index-url https://me:pw@example.org"]}, "'--index-url https://example.org'.*pypi_options"),
    ],
)
def test_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tables(**arguments)


def test_text_stays_text_in_the_manifest():
    odd = '"]\n[tasks]\x7f\\ 😀'
    assert tomllib.loads(to_toml(tables(pypi=[{odd: {"url": odd}}])))["pypi-dependencies"] == {odd: {"url": odd}}


def test_a_requirements_file_as_people_save_it(tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("s3fs \r\n\r\n\tnumpy>=2\r", encoding="utf-8-sig")
    assert tables(pypi=[read_requirements(file)])["pypi-dependencies"] == {"numpy": ">=2", "s3fs": "*"}
    file.write_text("s3fs", encoding="utf-16")
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read_requirements(file)
    file.write_text("#" * MAX_REQUIREMENTS)
    assert len(read_requirements(file)) == MAX_REQUIREMENTS
    file.write_text("#" * (MAX_REQUIREMENTS + 1))
    with pytest.raises(ValueError, match="more than 1,048,576 bytes"):
        read_requirements(file)
