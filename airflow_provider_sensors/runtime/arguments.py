"""
Declares the types of the ``**kwargs`` that a sensor passes on to its base classes, for type checkers and editors.

Each class repeats the parameters of the constructors that it names, and must be edited when they change. The defaults
stay in the constructors, because Airflow applies ``default_args`` only to parameters that a constructor spells out.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from airflow.sdk import DAG, Asset, BaseOperator, Context, RetryPolicy, TaskGroup, XComArg

from airflow_provider_sensors.alerts.alert import Notifier
from airflow_provider_sensors.common.items import Change
from airflow_provider_sensors.compat.sdk import MappedOperator

if TYPE_CHECKING:
    from airflow_provider_sensors.compat.type_names import WeightRuleParam

Callbacks: TypeAlias = Callable[[Context], object] | Collection[Callable[[Context], object]] | None
Tasks: TypeAlias = str | BaseOperator | MappedOperator | XComArg | TaskGroup


class OperatorArguments(TypedDict, total=False):
    """The arguments of Airflow's ``BaseOperator``."""

    task_id: str
    owner: str
    email: str | Sequence[str] | None
    email_on_retry: bool
    email_on_failure: bool
    retries: int | None
    retry_delay: timedelta | float
    retry_exponential_backoff: float
    max_retry_delay: timedelta | float | None
    retry_policy: RetryPolicy | None
    start_date: datetime | None
    end_date: datetime | None
    depends_on_past: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    wait_for_downstream: bool
    dag: DAG | None
    params: MutableMapping[str, Any] | None
    default_args: dict[str, Any] | None
    priority_weight: int
    weight_rule: WeightRuleParam
    queue: str
    pool: str | None
    pool_slots: int
    sla: timedelta | None
    execution_timeout: timedelta | None
    on_execute_callback: Callbacks
    on_failure_callback: Callbacks
    on_success_callback: Callbacks
    on_retry_callback: Callbacks
    on_skipped_callback: Callbacks
    pre_execute: Callable[[Context], object] | None
    post_execute: Callable[[Context, Any], object] | None
    trigger_rule: str
    resources: dict[str, Any] | None
    run_as_user: str | None
    map_index_template: str | None
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    executor: str | None
    executor_config: dict[str, Any] | None
    do_xcom_push: bool
    multiple_outputs: bool
    inlets: Any
    outlets: Any
    task_group: TaskGroup | None
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    task_display_name: str | None
    logger_name: str | None
    allow_nested_operators: bool
    render_template_as_native_obj: bool | None


class SensorArguments(OperatorArguments, total=False):
    """The arguments of Airflow's ``BaseSensorOperator`` and of ``CheckSensor``."""

    poke_interval: timedelta | float
    timeout: timedelta | float | None
    soft_fail: bool
    mode: Literal["poke", "reschedule"]
    exponential_backoff: bool
    max_wait: timedelta | float | None
    silent_fail: bool
    never_fail: bool
    deferrable: bool
    fault_timeout: float | timedelta
    not_secret: Collection[str]


class ChangeArguments(SensorArguments, total=False):
    """The arguments of ``ChangeSensor``, except ``hook``."""

    source_id: str | None
    code_version: str | int | None
    first_run: Literal["process", "baseline"]
    changes: Change | Collection[Change]
    ordered: bool
    batch_window: float | timedelta
    max_items: int | None
    max_bytes: int
    chunk_size: int | None
    max_attempts: int
    redelivery_delay: float | timedelta
    done_when: Tasks | Collection[Tasks] | None
    forget_after: float | timedelta
    asset: Asset | str | None
    cursor_conn_id: str | None
    watch: bool
    run_dag: str | None
    partitions_to: Asset | None
    on_alert: Notifier | Sequence[Notifier] | None
    expect_every: float | timedelta | None
    expect_by: str | None
    stuck_after: float | timedelta


class PixiArguments(SensorArguments, total=False):
    """The arguments of ``BasePixiSensor``."""

    preload: Sequence[str] | str
    pixi_project_path: str | os.PathLike[str] | None
    pixi_toml_path: str | os.PathLike[str] | None
    environment: str | None
    lock_mode: str | None
    dependencies: Mapping[str, Any] | Sequence[str] | None
    pypi_dependencies: Mapping[str, Any] | Sequence[str] | str | None
    requirements: Sequence[str] | str | os.PathLike[str] | None
    channels: Sequence[str] | None
    platforms: Sequence[str] | None
    pypi_options: Mapping[str, Any] | None
    conda_pypi_map: Mapping[str, Any] | None
    env_cache_path: str | os.PathLike[str] | None
    cleanup_temp_manifest: bool
    pixi_binary: str | os.PathLike[str]
    env_vars: Mapping[str, str | os.PathLike[str]] | None
    env_from_variables: Mapping[str, str] | None
    env_from_connections: Mapping[str, str] | None
    pixi_conn_id: str | Sequence[str] | None
    pixi_cache_dir_variable: str | None
    uv_cache_dir_variable: str | None
    pip_cache_dir_variable: str | None


class PixiChangeArguments(PixiArguments, ChangeArguments, total=False):
    """The arguments that ``PixiChangeSensor`` passes on to ``BasePixiSensor`` and ``ChangeSensor``."""
