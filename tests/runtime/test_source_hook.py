"""What every hook gets from the base, shown on a change hook of a user's own."""

import pytest

from airflow_provider_sensors import ChangeHook, ChangeSensor, ConfigurationError
from airflow_provider_sensors.testing import SensorHarness


class Daily(ChangeHook):
    template_fields = ("day",)
    tuning = ("timeout",)

    def __init__(self, day="{{ ds }}", text="", timeout=1, **options):
        self.day, self.text = day, text

    def read(self):
        return {f"{self.day} {self.text}": ""}


def test_a_default_is_filled_in_and_only_the_named_fields_are():
    (item,) = SensorHarness(ChangeSensor(task_id="s", hook=Daily(text="{{ ds }}")), {"ds": "today"}).poke()
    assert item["partition_key"] == "today {{ ds }}"


@pytest.mark.parametrize(
    "arguments",
    [
        lambda secret: {"api_token": secret},
        lambda secret: {"headers": {"X-Api-Key": secret}},
        lambda secret: {"logins": [{"cookie": secret}]},
        lambda secret: {"text": f"https://me:{secret}@example.org/job"},
        lambda secret: {"text": f"postgresql://me:{secret}@db/jobs"},
        lambda secret: {"text": f"job?id=1&access_token={secret}"},
        lambda secret: {"text": f"host=db password={secret} port=1"},
        lambda secret: {"text": f'{{"client_secret": "{secret}"}}'},
    ],
)
def test_a_secret_is_neither_shown_nor_part_of_the_source(arguments):
    hook = Daily(**arguments("hunter2"))
    assert "hunter2" not in f"{hook!r} {hook.serialize()}"
    assert hook.source == Daily(**arguments("renewed")).source


def test_any_other_argument_but_tuning_makes_a_new_source():
    assert Daily(text="a", options={1: 1, 2: 2}).source == Daily(text="a", timeout=2, options={2: 2, 1: 1}).source
    assert Daily(text="job?id=1").source != Daily(text="job?id=2").source
    assert Daily(text="abfs://one@account/a").source != Daily(text="abfs://two@account/a").source


def test_with_teams_a_missing_connection_names_that_cause(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "True")
    with pytest.raises(ConfigurationError, match="a watcher sees only connections that belong to no team"):
        Daily.get_connection("of_a_team")
