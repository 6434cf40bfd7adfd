"""
``PixiSensor`` and ``PixiChangeSensor``, which run a user's function in an environment of the Pixi package manager.

A sensor packs its function and arguments into a ``Job``. ``check.py`` has ``environment.py`` install the environment,
and calls the function there through ``scripts/runner.py``. A "poke" is one call of the function, and a "manifest" is a
``pixi.toml`` or ``pyproject.toml``. The environment is either a "project", whose manifest the user keeps, or "inline",
with its packages listed in the sensor's arguments.
"""
