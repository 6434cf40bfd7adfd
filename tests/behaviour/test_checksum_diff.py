import pytest

from airflow_provider_sensors import ChecksumDiffSensor, ConfigurationError
from airflow_provider_sensors.common.errors import SourceUnavailable
from tests.support.ahn import Publisher
from tests.support.http import Answer
from tests.support.modes import MODES, Driver

pytestmark = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def ahn():
    with Publisher() as ahn:
        yield ahn


def sensor(url, **arguments):
    arguments = {"first_run": "baseline", "poke_interval": 0.01, "timeout": 60, "redelivery_delay": 0, **arguments}
    return lambda **mode: ChecksumDiffSensor(task_id="s", manifest=url, **arguments, **mode)


def test_a_partition_key_that_only_a_worker_has(mode, ahn):
    changed, make = [], sensor(f"{ahn.url}/AHN4.md5", partition_key=lambda name: name[2:7].lower())
    items = Driver(mode).run(make, between=lambda n: n == 3 and changed.extend(ahn.rerelease_tiles(3)))
    assert [item["partition_key"] for item in items] == changed


def test_a_new_host_in_every_url_is_no_change(mode, ahn):
    def between(n):
        ahn.host = "mirror.example.org"
        if n == 4:
            ahn.rerelease_blocks(1)

    fields = {"records": "features", "name_field": "properties.file", "checksum_field": "properties.sha256"}
    (item,) = Driver(mode).run(sensor(f"{ahn.url}/AHN6.geojson", partition_key=r"_C_(\d{2})", **fields), between)
    assert (item["partition_key"], item["change"], len(item["entries"])) == ("22", "modified", 2)


@pytest.mark.parametrize(("answer", "error"), [("<html>", SourceUnavailable), (Answer(status=401), ConfigurationError)])
def test_a_broken_source_does_not_look_idle(mode, ahn, answer, error):
    make = sensor(f"{ahn.url}/AHN4.md5", soft_fail=True, fault_timeout=0)
    with pytest.raises(error):
        Driver(mode).run(make, between=lambda n: ahn.routes.update({"/AHN4.md5": answer}))
