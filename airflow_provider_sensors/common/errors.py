"""
Defines the errors that a poll can raise. The class of an error tells ``runtime/waiting/wait.py`` what to do next.

After a ``PassingFault``, which is a transient error, the wait goes on until the error has lasted too long. A
``SensorError`` fails the task, and Airflow's ``retries`` apply unless the error is a ``FatalError``. With
``silent_fail``, only a ``FatalError`` among these ends the wait before its time-out.
"""

from __future__ import annotations

from airflow.sdk.exceptions import AirflowException, AirflowFailException


class PassingFault(Exception):
    """
    A transient error: the source cannot be read just now, as after a time-out, a 5xx or a locked database.

    The sensor polls again later, and fails once the error has lasted for its ``fault_timeout``.

    .. code-block:: python

        raise PassingFault("the API is busy", retry_after=30)

    :param message: What went wrong, for the log.
    :param retry_after: The seconds for which the source asked not to be called again.
    """

    #: These words follow "The sensor" in a message, and say what could not be done.
    obstacle = "cannot read the source"

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CursorUnavailable(PassingFault):
    """Airflow's API server or the cursor's database does not answer just now."""

    obstacle = "cannot use its cursor"


class CursorConflict(CursorUnavailable):
    """
    Another task or a user has changed the cursor since it was opened, or is changing it now.

    The writer that gets this error must open the cursor again and repeat its changes.
    """

    def __init__(self, message: str = "the cursor was changed by another task while this one was using it") -> None:
        super().__init__(message)


class SensorError(AirflowException):
    """
    Base of the errors that fail a task.

    When the triggerer raises a subclass that this package defines, the worker builds the error again as
    ``cls(*error.args)``. The ``args`` must therefore be plain JSON.
    """


class SourceUnavailable(SensorError):
    """A transient error has lasted too long. The task's ``retries`` apply, and ``soft_fail`` does not."""


class FatalError(SensorError, AirflowFailException):
    """Polling again cannot help. The task fails at once and without retries, unless it has ``never_fail``."""


class ConfigurationError(FatalError):
    """
    Credentials or settings are wrong. The task fails at once, without retries.

    .. code-block:: python

        raise ConfigurationError("The API refuses the token. Renew it in the connection 'api'.")
    """


class FailureStatus(FatalError):
    """
    The source reports a status that the sensor lists as ``failure_status``.

    .. code-block:: python

        def on_failure(context):
            if isinstance(context["exception"], FailureStatus): ...
    """


class CursorError(FatalError):
    """The stored cursor is missing, damaged or in a format that this release does not know."""


class DamagedCursor(CursorError):
    """The stored cursor cannot be read. A reset or an import replaces it."""

    @classmethod
    def because(cls, cause: object) -> DamagedCursor:
        remedy = "Use `airflow sensors import` or `airflow sensors reset` to replace it."
        return cls(f"The cursor is damaged ({cause}). {remedy}")
