"""
Keeps a change sensor's hook in step with the sensor's attributes, which a cluster policy or a template may change.

``HookSensor`` is the base of ``ChangeSensor``. Setting an attribute rebuilds the hook if the sensor and its
``hook_class`` both have an argument of that name. Until the templates are filled in, setting any of the sensor's
arguments also runs the constructor's checks again. The hook *as written* is the hook before its templates are filled
in, which identifies the sensor in every run.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from airflow.sdk import BaseSensorOperator

from airflow_provider_sensors.common.redaction import leaves, shown_argument
from airflow_provider_sensors.common.serializable import parameters_of
from airflow_provider_sensors.common.storage.client import location_text
from airflow_provider_sensors.runtime.check_sensor import CheckSensor
from airflow_provider_sensors.runtime.source_hook import SourceHook

if TYPE_CHECKING:
    from airflow.sdk import Context, ObjectStoragePath, XComArg

    from airflow_provider_sensors.runtime.change_hook import ChangeHook

Location: TypeAlias = "str | os.PathLike[str] | ObjectStoragePath | XComArg"
#: Matches the template into which ``SqlHook.rendered`` turns the name of a ``.sql`` file.
_INCLUDE = re.compile(r'\{% include (".*") %\}')


def as_location(given: Any, _name: str) -> Any:
    return location_text(given)


class HookSensor(CheckSensor):
    """A sensor that reads its source through a hook. An attribute sets the hook's argument of the same name."""

    #: The class of the hook that ``make_hook`` builds. A user's own hook is given to the sensor ready-made.
    hook_class: ClassVar[type[Any]] = object
    #: The hook that the poll uses. ``hook`` is the same object, except in ``StatusChangeSensor``: there ``hook`` is the
    #: user's ``StatusHook``, and this hook wraps it.
    source_hook: ChangeHook
    #: True from the end of the constructor until the templates are filled in. An edit in that time is checked.
    _editable = False
    #: The hook before its templates were filled in. None until then, and if filling them in changed nothing.
    _written: ChangeHook | None = None
    #: The unrendered text of the hook's ``.sql`` file, or "" if the hook has no such file.
    _template_file = ""

    @property
    def hook(self) -> ChangeHook:
        return self.source_hook

    @hook.setter
    def hook(self, hook: ChangeHook) -> None:
        self.source_hook = hook

    def make_hook(self) -> Any:
        """Build the hook from the attributes that are named like its arguments."""
        names = sorted(_of_hook(type(self)))  # Airflow would take another order for another watcher.
        return self.hook_class(**{name: getattr(self, name) for name in names})

    def __setattr__(self, key: str, value: Any) -> None:
        super().__setattr__(key, value)
        if key in _of_hook(type(self)) and "source_hook" in vars(self):
            self.source_hook = self.source_hook.with_arguments(**{key: getattr(self, key)})
        if self._editable and key in _own_arguments(type(self)):
            self._accept_arguments()

    def apply_arguments(self) -> None:
        """Check the arguments, and bring all that follows from them up to date. It runs again after each edit."""
        self.adopt_hook(self.source_hook)

    def _accept_arguments(self) -> None:
        """Run ``apply_arguments``, without letting the attributes that it sets start it again."""
        self._editable = False
        try:
            self.apply_arguments()
        finally:
            self._editable = True
            self._name_template_fields()

    def _name_template_fields(self) -> None:
        """
        Leave out of ``template_fields`` each of the hook's arguments that may hold a secret.

        Airflow stores template fields unmasked. The field ``hook`` still shows these arguments, masked.
        """
        fields = _of_hook(type(self)).intersection(type(self).template_fields)
        hidden = {name for name in fields if not _can_be_shown(name, getattr(self, name))}
        self.template_fields = tuple(name for name in type(self).template_fields if name not in hidden)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        # The arguments that the sensor shares with its hook are rendered only in the hook, and then copied back to the
        # attributes. A second pass would take a template's result for a template.
        others = (name for name in self.template_fields if name not in ("hook", *_of_hook(type(self))))
        self._editable, self.template_fields = False, ("source_hook", *others)
        try:
            super().render_template_fields(context, jinja_env)
            rendered = self.source_hook.constructor_arguments()
            vars(self).update({name: rendered[name] for name in _of_hook(type(self))})
        finally:
            self._name_template_fields()

    def render_template(self, content: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
        rendered = super().render_template(content, context, *args, **kwargs)
        if content is self.source_hook and rendered is not content:
            self._written = content
        elif isinstance(content, str) and (included := _INCLUDE.fullmatch(content)):
            jinja = self.get_template_env()
            self._template_file = jinja.loader.get_source(jinja, json.loads(included[1]))[0] if jinja.loader else ""
        return rendered

    def as_written(self) -> tuple[ChangeHook, str]:
        """Return the hook and its ``source`` with their templates not filled in, which are the same in every run."""
        hook = self._written or self.source_hook
        try:
            # A hook takes a template for a relative path, and puts the working directory before it.
            return hook, hook.source.removeprefix(os.getcwd())
        except Exception:  # With its templates, the argument may be no valid path or URL.
            return hook, str(SourceHook.source.fget(hook))  # type: ignore[attr-defined]


@functools.cache
def _own_arguments(cls: type) -> frozenset[str]:
    """Name the arguments of the sensor classes among the bases, and ``dag``, which may be given later."""
    sensors = [base for base in cls.__mro__ if issubclass(base, BaseSensorOperator)]
    return frozenset({"dag"}.union(*map(parameters_of, sensors)))


@functools.cache
def _of_hook(cls: type[HookSensor]) -> frozenset[str]:
    """Name the sensor's arguments that its hook takes too."""
    return _own_arguments(cls).intersection(parameters_of(cls.hook_class)) - {"args", "kwargs"}


def _can_be_shown(name: str, value: Any) -> bool:
    """Say whether Airflow may store ``value`` as a template field, because masking would leave it unchanged."""
    if isinstance(value, SourceHook | Mapping):
        return isinstance(value, SourceHook)  # A hook masks its own arguments. A mapping may hold anything.
    given, shown = ([leaf for _, leaf in leaves(each)] for each in (value, shown_argument(name, value)))
    return all(isinstance(leaf, str | int | float | None) for leaf in given) and given == shown
