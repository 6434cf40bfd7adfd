# Airflow's own stub lets a provider's decorator take any argument. This one describes the same ``task`` in full.
# A sensor's function may take parameters from the context, so a call of its task is not checked against them.

from collections.abc import Callable, Container
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, Unpack, overload

from airflow_provider_sensors.compat.type_names import Task, TaskDecoratorCollection
from airflow_provider_sensors.runtime.arguments import (
    ChangeArguments,
    OperatorArguments,
    PixiArguments,
    PixiChangeArguments,
)

__all__ = ["task"]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function: TypeAlias = Callable[..., Any]
_Sensor: TypeAlias = Task[..., Any]

class _PerItemArguments(OperatorArguments, total=False):
    concurrency: int

class _PixiSensorArguments(PixiArguments, total=False):
    serializer: Literal["json", "pickle"]
    skip_on_exit_code: int | Container[int] | None

class _Decorators(TaskDecoratorCollection):
    @overload
    def per_item(self, python_callable: Callable[_P, _R], **kwargs: Unpack[_PerItemArguments]) -> Task[_P, _R]: ...
    @overload
    def per_item(self, **kwargs: Unpack[_PerItemArguments]) -> Callable[[Callable[_P, _R]], Task[_P, _R]]: ...
    @overload
    def change_sensor(self, python_callable: _Function, **kwargs: Unpack[ChangeArguments]) -> _Sensor: ...
    @overload
    def change_sensor(self, **kwargs: Unpack[ChangeArguments]) -> Callable[[_Function], _Sensor]: ...
    @overload
    def pixi_change_sensor(self, python_callable: _Function, **kwargs: Unpack[PixiChangeArguments]) -> _Sensor: ...
    @overload
    def pixi_change_sensor(self, **kwargs: Unpack[PixiChangeArguments]) -> Callable[[_Function], _Sensor]: ...
    @overload
    def pixi_sensor(self, python_callable: _Function, **kwargs: Unpack[_PixiSensorArguments]) -> _Sensor: ...
    @overload
    def pixi_sensor(self, **kwargs: Unpack[_PixiSensorArguments]) -> Callable[[_Function], _Sensor]: ...

task: _Decorators
