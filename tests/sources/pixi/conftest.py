import pytest

from tests.support.channel import PYTHON, Channel
from tests.support.pixi import PIXI
from tests.support.pixi_sensors import real_pixi  # noqa: F401


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A channel with a Python, and empty caches."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIXI_CACHE_DIR", str(tmp_path / "pixi-cache"))
    with Channel({"python": PYTHON, "tool": {"bin/tool": ""}}) as server:
        yield server


@pytest.fixture
def pixi_calls(tmp_path, monkeypatch):
    """Put a pixi on PATH that writes down its arguments. Returns a function that lists them."""
    record, wrapper = tmp_path / "pixi-calls", tmp_path / "bin/pixi"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@ $RATTLER_AUTH_FILE" >> "{record}"\nexec "{PIXI}" "$@"\n')
    wrapper.chmod(0o755)
    record.touch()
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=":")
    return lambda: record.read_text().splitlines()
