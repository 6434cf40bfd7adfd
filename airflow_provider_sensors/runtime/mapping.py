"""
Checks the arguments of mapped sensors when their DAG is parsed, and turns decorated functions into sensors.

Airflow builds a mapped task only when it runs, so the checks in its constructor would come too late. A sensor class
that is used here must define ``check_mapped(task, instance)``, which ``expand()`` and ``expand_kwargs()`` then call.
Values that another task supplies are not known yet, and are not checked.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from airflow.sdk import conf

from airflow_provider_sensors.compat.sdk import task_decorator_factory, unique_task_id
from airflow_provider_sensors.runtime.check_sensor import CheckSensor

_Expandable = TypeVar("_Expandable")


class Instance(NamedTuple):
    """What is known of the arguments of one instance of a mapped task."""

    given: dict[str, Any]
    #: The names of the arguments that another task will supply. None if another task supplies the whole set of mapped
    #: arguments, so that even their names are unknown.
    late: set[str] | None


class DecoratedSensor(CheckSensor):
    """The first base of a sensor that a decorator makes. It gives each call of the function a task id of its own."""

    def __init__(self, *, task_id: str, **kwargs: Any) -> None:
        super().__init__(task_id=unique_task_id(self, task_id, kwargs), **kwargs)


def is_xcom_arg(given: object) -> bool:
    """Say whether ``given`` is another task's result or a DAG's parameter, which is resolved with the templates."""
    return hasattr(given, "resolve") and not isinstance(given, os.PathLike)


def checked_when_mapped(expandable: _Expandable) -> _Expandable:
    """Make a ``partial()`` or a decorated function call its class's ``check_mapped(task, instance)`` when expanded."""
    expandable.__class__ = _checking(type(expandable))  # type: ignore[arg-type]
    return expandable


def sensor_decorator(cls: type[Any], function: Callable[..., Any] | None, options: dict[str, Any]) -> Any:
    """Wrap ``function`` so that calling it makes a task of ``cls``. Without a function, return such a decorator."""
    if function is None:
        return functools.partial(sensor_decorator, cls, options=options)
    options = {"multiple_outputs": False, "decorated_operator_class": cls, **options}
    return checked_when_mapped(task_decorator_factory(function, **options))


@functools.cache
def _checking(base: Any) -> Any:
    """Return a subclass of ``base`` that checks the task which it expands to."""

    class Checking(base):  # type: ignore[misc]
        __slots__ = ()

        def expand(self, **mapped: Any) -> Any:
            return _checked(super().expand(**mapped))

        def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> Any:
            return _checked(super().expand_kwargs(kwargs, strict=strict))

    return Checking


def _checked(expanded: Any) -> Any:
    """Check the instances that ``_each_value`` picks, with the arguments that their constructors will get."""
    task = getattr(expanded, "operator", expanded)  # A decorated function gives the task's output.
    shared = {"deferrable": conf.getboolean("operators", "default_deferrable", fallback=False)}
    for holder in (task.dag, task.task_group):
        shared |= getattr(holder, "default_args", {})
    shared |= task.partial_kwargs
    if task is not expanded:
        shared["python_callable"] = task.python_callable
    for own in _each_value(task.expand_input.value):
        if own is None:
            instance = Instance(shared, None)
        else:
            late = {name for name, value in own.items() if is_xcom_arg(value)}
            instance = Instance({name: value for name, value in (shared | own).items() if name not in late}, late)
        task.operator_class.check_mapped(task, instance)
    return expanded


def _each_value(mapped: Any) -> Iterator[dict[str, Any] | None]:
    """
    Yield the mapped arguments of some instances, or None where another task supplies them all.

    Each mapped value is in at least one instance. There could be millions of combinations, so most are left out.
    """
    if not isinstance(mapped, Mapping):  # This is the argument of expand_kwargs().
        for each in [mapped] if is_xcom_arg(mapped) else mapped:
            yield None if is_xcom_arg(each) else dict(each)
        return
    columns = {
        name: [values] if is_xcom_arg(values) else list(values.items() if isinstance(values, Mapping) else values)
        for name, values in mapped.items()
    }
    if all(columns.values()):
        for row in range(max(map(len, columns.values()), default=1)):
            yield {name: values[row % len(values)] for name, values in columns.items()}
