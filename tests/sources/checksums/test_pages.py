"""The first page of an API's list is not taken for the whole manifest."""

import pytest

from airflow_provider_sensors import ChecksumDiffSensor, ConfigurationError
from airflow_provider_sensors.testing import SensorHarness
from tests.sources.checksums.test_sensor import LONG_AGO, A, B, Watch, server, sums  # noqa: F401
from tests.support.http import Answer

FIELDS = {"records": "items", "name_field": "name", "checksum_field": "md5"}
ITEMS = [{"name": "x", "md5": A}, {"name": "y", "md5": B}]
BOTH = {"x": "added", "y": "added"}
NEXT = {"Link": '</m?page=2>; rel="next"'}
STORED = {"Last-Modified": LONG_AGO, "X-Storage-Class": "cold", "X-Amz-Meta-Last-Synced": "today"}


@pytest.fixture
def watching(server):  # noqa: F811
    return lambda first=None, **arguments: Watch(server, first, **arguments)


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        *((Answer({"items": ITEMS, name: "s3cret"}), FIELDS) for name in ("next", "cursor", "onward")),
        (Answer({"items": ITEMS, "meta": {"total": 9}}), FIELDS),
        (Answer({"items": ITEMS, "cursor": "s3cret"}, headers=STORED), FIELDS),
        (Answer({"type": "FeatureCollection", "items": ITEMS, "exceededTransferLimit": True}), FIELDS),
        (Answer(ITEMS, headers=NEXT), {}),
        (Answer(ITEMS, headers={"X-Onward": "s3cret"}), {}),
        (Answer(sums(x=A, y=B), headers=NEXT), {}),
        (Answer(sums(x=A, y=B), headers={"X-Total-Count": "9"}), {}),
        (Answer({"x": A, "y": B, "has_more": True}), {}),
    ],
)
def test_a_page_stops_the_sensor_unless_it_is_all_that_is_wanted(watching, answer, options):
    watch = watching(**options)
    with pytest.raises(ConfigurationError, match=r"more pages.* add next_page=False.*HttpStatusHook") as caught:
        watch.after(answer)
    assert "s3cret" not in str(caught.value)
    watch.sensor = watch.built(next_page=False, **options)
    assert watch.after(answer) == BOTH


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        (Answer(ITEMS), {}),
        (Answer({"x": A, "y": B}, headers={"X-Total-Count": "2"}), {}),
        (Answer({"items": ITEMS, "next": None, "total": 2}), FIELDS),
        (Answer({"items": ITEMS, "pagelen": 10, "size": 2, "page": 1}), FIELDS),
        (Answer({"items": [*ITEMS, {"old": True}], "total": 3}), FIELDS | {"records": "items[?!old]"}),
        (Answer({"type": "FeatureCollection", "name": "tiles", "crs": {"name": "x"}, "items": ITEMS}), FIELDS),
        (Answer({"title": "Tiles", "items": ITEMS}, headers=STORED), FIELDS),
        (Answer(sums(x=A, y=B), headers={"X-Mirror": "7"}), {}),
    ],
)
def test_a_whole_list_or_a_stored_file_needs_no_argument(watching, answer, options):
    assert watching(**options).after(answer) == BOTH


def test_what_stands_beside_nested_records_is_seen(watching):
    watch = watching(**FIELDS | {"records": "data.items"})
    assert watch.after({"data": {"items": ITEMS, "total": 2}}) == BOTH
    with pytest.raises(ConfigurationError, match=r"field data\.cursor"):
        watch.after({"data": {"items": ITEMS, "cursor": "c"}})


@pytest.mark.parametrize("tag", [{}, {"ETag": '"1"'}])
def test_a_list_may_gain_a_page_while_its_first_stays_the_same(watching, tag):
    watch = watching(Answer(ITEMS, headers=tag))
    with pytest.raises(ConfigurationError, match="header Link"):
        watch.after(Answer(ITEMS, headers=tag | NEXT))


def test_a_page_that_is_as_long_as_was_asked_for_may_not_be_the_last(watching):
    (web := watching().server).routes["/m"] = ITEMS
    assert len(SensorHarness(ChecksumDiffSensor(task_id="s", manifest=f"{web.url}/m?limit=3")).poke()) == 2
    with pytest.raises(ConfigurationError, match="as many records as limit allows"):
        SensorHarness(ChecksumDiffSensor(task_id="s", manifest=f"{web.url}/m?limit=2")).poke()
