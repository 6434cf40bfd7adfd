"""Re-exports Airflow's private types for annotations. Import this module only in stubs or under ``TYPE_CHECKING``."""

from airflow.sdk.bases.decorator import Task
from airflow.sdk.definitions.decorators import TaskDecoratorCollection
from airflow.sdk.types import WeightRuleParam

__all__ = ["Task", "TaskDecoratorCollection", "WeightRuleParam"]
