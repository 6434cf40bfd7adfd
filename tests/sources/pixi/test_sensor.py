"""What PixiSensor and its decorator accept and refuse when a DAG is parsed."""

import copy
from pathlib import Path

import pytest
from airflow.sdk import DAG, TaskGroup, setup, task
from airflow.sdk import task as aliased
from airflow.serialization.serialized_objects import DagSerialization

from airflow_provider_sensors import ConfigurationError, PixiSensor
from airflow_provider_sensors.runtime.functions.definition import describe


def ready(**_):
    return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one way.*Got none"),
        ({"pixi_project_path": "a", "pixi_toml_path": "b"}, "Got pixi_project_path and pixi_toml_path"),
        ({"pixi_project_path": "a", "dependencies": ["c"]}, "Got pixi_project_path and dependencies"),
        ({"pixi_project_path": "a", "lock_mode": "strict"}, "lock_mode must be"),
        ({"requirements": ["a"], "environment": "e"}, "not for inline"),
        ({"requirements": ["a b"]}, "Cannot read the requirement 'a b'"),
        ({"requirements": [], "serializer": "dill"}, "serializer must be"),
        ({"requirements": [], "env_vars": {"PORT": 80}}, r"env_vars\['PORT'\]"),
        ({"requirements": [], "env_from_connections": {"A": "db.port.inner"}}, "must be conn_id, "),
    ],
)
def test_refused(options, message):
    named = {"task_id": "s", "python_callable": ready}
    ways = [
        lambda dag: PixiSensor(**named, **options),
        lambda dag: PixiSensor.partial(**named, **options).expand(op_args=task(ready)()),
        lambda dag: PixiSensor.partial(**named).expand(op_args=[[1], [2]], **{k: [v] for k, v in options.items()}),
        lambda dag: PixiSensor.partial(**named).expand_kwargs([{"requirements": []}, options]),
        lambda dag: task.pixi_sensor(**options)(ready).expand(key=[1]),
        lambda dag: task.pixi_sensor(ready).override(**options).partial(other=1).expand_kwargs([{"key": 1}]),
        lambda dag: dag.default_args.update(options) or task.pixi_sensor(ready).expand(key=[1]),
    ]
    for build in ways:
        with DAG("dag") as dag, pytest.raises(ValueError, match=message):
            build(dag)


def test_another_task_may_name_a_mapped_sensors_environment():
    with DAG("dag") as dag:
        late = task(ready)()
        PixiSensor.partial(task_id="a", python_callable=ready).expand(dependencies=late)
        PixiSensor.partial(task_id="b", python_callable=ready).expand(dependencies=[["numpy"], late])
        PixiSensor.partial(task_id="c", python_callable=ready).expand_kwargs(late)
        PixiSensor.partial(task_id="d", python_callable=ready).expand_kwargs([late])
        dag.default_args["channels"] = ["c"]
        PixiSensor.partial(task_id="e", python_callable=ready, lock_mode="locked").expand(pixi_project_path=late)
    assert dag.get_task("ready").downstream_task_ids == set("abcde")


def test_defaults_for_inline_environments_leave_a_project_alone():
    with DAG("dag", default_args={"channels": ["c"], "platforms": ["linux-64"], "pypi_dependencies": []}):
        sensor = PixiSensor(task_id="s", python_callable=ready, pixi_project_path="/p", env_vars={"A": Path("/a")})
    job = sensor.make_check({}).job
    assert (job.project, job.inline, job.env_vars["A"]) == ("/p", None, "/a")


def test_a_mapped_sensor_has_its_callable_checked_and_keeps_its_id():
    with DAG("dag"):
        with pytest.raises(ValueError, match="cannot be a lambda"):
            PixiSensor.partial(task_id="t", python_callable=lambda: True).expand(pixi_project_path=["a"])
        plain = PixiSensor.partial(task_id="s", python_callable=ready).expand(pixi_project_path=["a"])
        decorated = task.pixi_sensor(requirements=[])(ready).expand(key=[1]).operator
    assert plain.unmap({"pixi_project_path": "a"}).task_id == "s"
    assert decorated.unmap({"op_kwargs": {"key": 1}}).task_id == "ready"


@pytest.mark.parametrize("argument", ["requirements", "pypi_dependencies"])
@pytest.mark.parametrize(
    "value", ["requirements.txt", ["b  # as in old.txt", "requirements.txt"], [Path("requirements.txt")]]
)
def test_a_requirements_file_is_never_taken_for_a_package(tmp_path, argument, value):
    (tmp_path / "requirements.txt").write_text("a>=1\nb\n")
    with DAG("dag") as dag:
        sensor = PixiSensor(task_id="s", python_callable=ready, **{argument: value})
    dag.fileloc = str(tmp_path / "dag.py")
    assert sensor.make_check({}).job.inline["pypi-dependencies"] == {"a": ">=1", "b": "*"}


@pytest.mark.parametrize("requirements", ["{{ params.line }}", "{{ params.file }}"])
def test_a_secret_in_a_rendered_requirement_or_a_file_is_not_deferred(tmp_path, requirements):
    params = {"line": "a @ git+https://me:pw@example.org/a.git", "file": tmp_path / "requirements.txt"}
    params["file"].write_text(params["line"])
    sensor = PixiSensor(task_id="s", python_callable=ready, requirements=requirements, deferrable=True)
    sensor.render_template_fields({"params": params})
    with pytest.raises(ConfigurationError, match="'the inline environment' looks like a secret"):
        sensor.make_check({})


@pytest.mark.parametrize(
    "options",
    [
        {"env_vars": {"AWS_SECRET_ACCESS_KEY": "x"}},
        {"op_kwargs": {"options": {"password": "x"}}},
        {"op_args": ["{{ conn.db.password }}"]},
        {"op_args": ["{{ var.value.api_key }}"]},
        {"pypi_options": {"index-url": "https://me:pw@example.org/simple"}},
        {"channels": ["https://me:pw@example.org/channel"]},
        {"channels": ["https://example.org/t/ab-00000000-0000-0000-0000-000000000000/channel"]},
        {"dependencies": ["https://me:pw@example.org/channel::a"]},
        {"conda_pypi_map": {"conda-forge": "https://me:pw@example.org/map.json"}},
        {"pypi_dependencies": ["a @ git+https://me:pw@example.org/a.git"]},
    ],
)
def test_a_secret_is_refused_only_where_a_trigger_would_store_it(options):
    options |= {"task_id": "s", "python_callable": ready, "requirements": []}
    PixiSensor(**options)
    with pytest.raises(ValueError, match=r"looks like a secret.*env_from_connections"):
        PixiSensor(deferrable=True, **options)


def test_templates_references_and_harmless_names_are_accepted():
    with DAG("dag") as dag:
        first = task(ready)()
        PixiSensor(task_id="a", python_callable=ready, pixi_project_path="p", lock_mode="{{ params.mode }}")
        PixiSensor(task_id="d", python_callable=ready, requirements="{# none #}", lock_mode=dag.param("mode", ""))
        PixiSensor(task_id="b", python_callable="1-m:f", requirements=first, op_kwargs={"x": first})
        PixiSensor(
            task_id="c",
            python_callable=ready,
            requirements=["s3fs=={{ params.version }}", "a @ git+ssh://git@example.org/a.git"],
            pypi_dependencies=["tokenizers==0.20", "google-auth==2.0"],
            dependencies={"tiktoken": "*"},
            env_from_connections={"AWS_SECRET_ACCESS_KEY": "aws.password"},
            deferrable=True,
        )
    assert copy.deepcopy(dag).get_task("b").upstream_task_ids == {"ready"}
    assert len(DagSerialization.to_dict(dag)["dag"]["tasks"]) == 5


def test_the_decorator():
    with DAG("dag") as dag:

        @task.run_if(lambda context: True)
        @aliased.pixi_sensor(
            requirements=["s3fs"],
            poke_interval=5,
        )
        def arrived(key) -> dict:
            return {"is_done": key}

        @setup
        @task.pixi_sensor(pixi_project_path="project")
        def prepared():
            return True

        prepared() >> [arrived("a"), arrived("b"), arrived.override(task_id="other", poke_interval=9)("c")]
        with TaskGroup("group"):
            arrived.expand(key=["d", "e"])

    assert set(dag.task_ids) == {"prepared", "arrived", "arrived__1", "other", "group.arrived"}
    other = dag.get_task("other")
    assert (other.poke_interval, other.op_args, other.multiple_outputs) == (9, ("c",), False)
    assert other.operator_name == "@task.pixi_sensor"
    assert dag.get_task("prepared").is_setup
    assert "@" not in describe(other.python_callable, "there")["sources"][0]
    assert DagSerialization.to_dict(dag)


def test_the_decorator_refuses_a_function_when_it_is_mapped():
    @task.pixi_sensor(requirements=[])
    def needs_the_module(key):
        return copy.copy(key)

    with DAG("dag"), pytest.raises(ValueError, match="uses 'copy' from its module"):
        needs_the_module.expand(key=[1])
