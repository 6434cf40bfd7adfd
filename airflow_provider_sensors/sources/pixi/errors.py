"""
Defines the error that fails a Pixi sensor's task when the user's function raises an exception.

The exception's own class may not exist outside the Pixi environment, so this error carries it as text.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass

from airflow_provider_sensors.common.errors import SensorError


@dataclass(eq=False, repr=False)
class PixiCallableError(SensorError):
    """
    The callable raised an exception inside the environment.

    .. code-block:: python

        def on_failure(context):
            if isinstance(error := context["exception"], PixiCallableError):
                print(error.error_type, error.traceback)

    :param callable_name: The function's name, or the ``"module:name"`` string.
    :param error_type: The exception's class, with its module unless it is built in.
    :param error_message: ``str()`` of the exception.
    :param traceback: The traceback, as formatted inside the environment.
    """

    callable_name: str
    error_type: str
    error_message: str
    traceback: str

    def __post_init__(self) -> None:
        self.args = astuple(self)  # The worker rebuilds the triggerer's error from ``args``.

    def __str__(self) -> str:
        return f"{self.callable_name} raised {self.error_type}: {self.error_message}"

    def serialize(self) -> tuple[str, tuple[str, ...], dict[str, str]]:
        return f"{__name__}.{type(self).__name__}", self.args, {}
