from tests.support.pixi_sensors import real_pixi  # noqa: F401
