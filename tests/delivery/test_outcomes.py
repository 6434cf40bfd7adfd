"""Random DAGs, failures, skips, clears and outages. The sensor is judged by the journal of the work alone."""

import random
from collections import Counter, defaultdict

import pytest

from airflow_provider_sensors.cursor.model import DownstreamTask
from tests.support.model import Airflow
from tests.support.shapes import Shape

MINUTE, HOUR = 60, 3_600
CHAIN, REDUCE, ONE = Shape(("task", "task")), Shape(("task",), reduce=True), Shape(("task",))
#: For the long histories, which check nothing of the home.
in_variables = pytest.mark.home("variables")


class Books:
    """What the journal says about each key."""

    def __init__(self, airflow):
        self.airflow, self.steps = airflow, airflow.shape.steps()
        self.ran = defaultdict(lambda: defaultdict(list))
        for each in airflow.journal:
            for key in each.keys:
                self.ran[key, each.run][each.task_id].append(each.action)
        self.given = defaultdict(list)
        for run in airflow.history:
            for key in sum(run.slots, ()):
                self.given[key].append(run.number)

    def finished_in(self, key, run):
        """Say whether each step on the key's way ended well in that run, as often as the shape calls for it."""
        ran, copies, side = self.ran[key, run], 1, None
        for step in self.steps:
            if step.task_id == "gate" or (step.task_id.endswith(("left", "right")) and not step.task_id.endswith(side)):
                continue
            copies = 1 if step.kind == "reduce" else copies * step.times
            good = [action for action in ran[step.task_id] if action not in ("fail", "refuse", "hang")]
            if len(good) < copies:
                return False
            side = good[-1] or "left"
            if good[-1] in ("skip", "stop") or (good[-1] == "none" and not step.task_id.endswith("first")):
                return True
        return True

    def finished(self, key):
        return next((run for run in self.given[key] if self.finished_in(key, run)), None)

    def surely_finished(self, key):
        """One that dropped out on the way can be held back with the others, in a run that left a step undone."""
        for run in (run for run in self.given[key] if self.finished_in(key, run)):
            dropped = {"none", "skip", "stop"} & {action for ran in self.ran[key, run].values() for action in ran}
            states = self.airflow.history[run].states
            if not dropped or not any(each.get(-1, "success") != "success" for each in states.values()):
                return run
        return None

    def failures(self, key):
        return sum(any({"fail", "hang"} & {*each} for each in self.ran[key, run].values()) for run in self.given[key])


def fate(dice, steps, key, actions):
    """Plan one thing that a step does to ``key``, as far as that step can."""
    step, action = dice.choice([s for s in steps if s.source]), dice.choice(actions)
    if action in ("none", "skip") and step.kind != "work":
        action = "stop" if step.kind == "stop" else "right"
    if action in ("none", "skip") and step.task_id.endswith(("left", "right")):
        return {}
    return {f"{step.task_id}:{key}": action}


def is_bad(plan, key):
    return any(
        action in ("fail", "hang") and name.endswith(f":{key}") and ".right" not in name
        for name, action in plan.items()
    )


def eventful_history(airflow, dice):
    """Return what was planned for single keys, and the runs whose instances a clear may have put out of line."""
    steps, plan, trouble, fixed, shifted = airflow.shape.steps(), {}, {}, {}, set()
    outage = dice.sample(range(30), 2)
    for tick in range(30):
        for key in (f"k{tick}_{n}" for n in range(dice.choice([0, 1, 2, 6]))):
            airflow.source[key] = "1"
            if dice.random() < 0.3:
                plan |= fate(dice, steps, key, ["fail", "fail", "hang", "skip", "none"])
        if tick in outage:
            down = dice.choice([s for s in steps if not s.task_id.endswith(("left", "right"))]).task_id
            trouble = {} if trouble else {f"{down}:*": "stop" if down == "gate" else "fail"}
        cut = {"tasks": dice.randint(0, 8)} if dice.random() < 0.1 else {}
        now = {name: action for name, action in plan.items() if f"{name.partition(':')[0]}:*" not in trouble} | trouble
        run = airflow.tick(now, dice.choice([MINUTE, HOUR]), **cut)
        if run and dice.random() < 0.2:  # Someone fixes one item and clears, before or after the next poll.
            failing = [name for name in plan if plan[name] == "fail" and (name.partition(":")[2],) in run.slots]
            fixed |= {name: plan.pop(name) for name in failing[:1]}
            if "tolerant" in airflow.shape.stages:  # Its instances may no longer line up, and then they prove nothing.
                shifted.add(run.number)
            run.clear_failed(downstream=dice.random() < 0.5)
            assert run.state != "queued" or dice.random() < 0.5 or not overlaps(airflow.tick(now, 0), run)
            run.execute(plan)
    for tick in range(72):
        airflow.source[f"late{tick // 4}"] = "1"
        airflow.tick(plan)
    return plan | fixed, shifted


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_lost_and_nothing_finished_is_repeated(seed):
    airflow = Airflow(Shape.draw(seed))
    plan, shifted = eventful_history(airflow, random.Random(seed))
    books = Books(airflow)
    for key in airflow.source:
        if books.finished(key) is None:
            assert is_bad(plan, key), f"{key} was lost"
            assert books.failures(key) >= 5, f"{key} was given up early"
            assert airflow.history[books.given[key][-1]].at < airflow.clock - 12 * HOUR, f"{key} is still tried"
        elif (surely := books.surely_finished(key)) is not None and surely not in shifted:
            assert books.given[key][-1] == surely, f"{key} was repeated"


def overlaps(run, other):
    return run and set(run.slots) & set(other.slots)


def week(shape, bad_keys, action="fail", at=None, hours=168):
    """20 good files an hour, and ``bad_keys(hour)`` bad ones. Return the books, and each good one's first run."""
    airflow, plan, arrived = Airflow(shape), {}, {}
    step = at or next(each.task_id for each in shape.steps() if each.source)
    for hour in range(hours + 8):
        if hour < hours:
            arrived |= dict.fromkeys((f"good{hour}_{n}" for n in range(20)), len(airflow.history))
            bad = [f"bad{hour}_{n}" for n in range(bad_keys(hour))]
            plan |= {f"{step}:{key}": action for key in bad}
            airflow.source.update(dict.fromkeys([*bad, *arrived], "1"))
        airflow.tick(plan)
    return Books(airflow), arrived


def assert_bounds(books, arrived, most_runs_of_a_step):
    for key, first_run in arrived.items():
        assert books.finished(key) - first_run < 4, key
        runs_by_step = Counter(
            task_id for run in books.given[key] for task_id, ran in books.ran[key, run].items() if ran
        )
        assert max(runs_by_step.values()) <= most_runs_of_a_step, key


BAD = {"one": lambda hour: hour == 3, "fifty": lambda hour: 50 * (hour == 3), "a fourth": lambda hour: hour % 4 == 0}
BAD["always"] = lambda hour: 1


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize(("shape", "most"), [(ONE, 1), (Shape(("branch",)), 1), (CHAIN, 2), (REDUCE, 2)], ids=str)
@in_variables
def test_a_week_with_bad_items_costs_at_most_three_times_a_clean_one(shape, most, bad):
    books, arrived = week(shape, BAD[bad])
    assert_bounds(books, arrived, most)
    clean = len(arrived) * len([step for step in shape.steps() if step.source and not step.task_id.endswith("right")])
    assert len(books.airflow.journal) <= 3 * clean


@pytest.mark.parametrize("seed", range(24))
def test_the_bounds_hold_in_any_shape_whichever_step_fails_or_skips(seed):
    dice, shape = random.Random(seed), Shape.draw(seed)
    step = dice.choice([s for s in shape.steps() if s.source and s.kind == "work" and "right" not in s.task_id])
    action = "fail" if "left" in step.task_id else dice.choice(["fail", "skip", "hang"])
    assert_bounds(*week(shape, BAD[dice.choice(list(BAD))], action, step.task_id, hours=16), 2)


def test_where_airflow_lets_every_step_run_a_good_item_runs_once():
    for shape, step in (CHAIN, "b"), (Shape(("task", "tolerant")), "a"):
        assert_bounds(*week(shape, BAD["always"], at=step, hours=12), 1)


@pytest.mark.parametrize("bad", [1, 50])
@in_variables
def test_a_new_file_does_not_wait_behind_the_bad_items_of_a_large_batch(bad):
    airflow = Airflow(CHAIN)
    airflow.source.update({f"k{n}": "1" for n in range(1_000)})
    plan = {f"a:k{n * 20}": "fail" for n in range(bad)}
    airflow.tick(plan)
    airflow.source["new"] = "1"
    for _ in range(12):
        airflow.tick(plan)
    assert Books(airflow).finished("new") <= 3
    assert len(airflow.quarantined()) == bad


@pytest.mark.parametrize("shape", [ONE, CHAIN, REDUCE], ids=str)
def test_an_item_that_always_hangs_is_quarantined_and_another_item_is_not_repeated_for_ever(shape):
    airflow = Airflow(shape)
    airflow.source.update(hangs="1", neighbour="1")
    attempts = [
        [(i["partition_key"], i["attempt"]) for i in r.batch]
        for _ in range(20)
        if (r := airflow.tick({"a:hangs": "hang"}))
    ]
    assert [n for batch in attempts for key, n in batch if key == "hangs"] == [1, 1, 2, 3, 4, 5]
    assert len(Books(airflow).given["neighbour"]) <= 2
    assert "1 quarantined" in airflow.reason


@in_variables
def test_a_closed_short_circuit_has_items_delivered_ever_less_often_and_counts_no_attempt():
    airflow = Airflow(Shape(("task",), gate=True))
    airflow.source["a"] = "1"
    closed = [run for _ in range(6 * 60) if (run := airflow.tick({"gate:*": "stop"}, MINUTE))]
    assert 8 <= len(closed) <= 13
    assert {run.batch[0]["attempt"] for run in closed} == {1}
    assert sum(bool(airflow.tick({}, MINUTE)) for _ in range(120)) == 1


def through_an_outage(airflow, step, minutes, inflow_until, per_minute=10, splits=0):
    """Run as @continuous, at two tasks a second. Return the minutes from the outage's end to the last of its items."""
    start, end, arrived = airflow.clock, airflow.clock + minutes * MINUTE, {}
    while airflow.clock < end + 80 * MINUTE:
        count = int(min(airflow.clock - start, inflow_until * MINUTE) / MINUTE * per_minute)
        arrived |= {f"k{n}": start + n * MINUTE / per_minute for n in range(len(arrived), count)}
        airflow.source.update(dict.fromkeys(arrived, "1"))
        before = len(airflow.journal)
        run = airflow.tick({f"{step}:*": "fail"} if airflow.clock < end else {}, 30)
        airflow.clock += (len(airflow.journal) - before) / 2
        if run:
            run.ended = airflow.clock
        if start + 10 * MINUTE < airflow.clock < end:
            assert f"none has succeeded since; most often, task {step} failed" in airflow.reason
    assert "quarantined" not in airflow.reason
    books = Books(airflow)
    assert max(map(books.failures, arrived)) <= 5 + minutes / 60 + splits
    return max(airflow.history[books.finished(key)].ended - end for key, at in arrived.items() if at < end) / MINUTE


@pytest.mark.parametrize("minutes", [120, 180, 186])
@in_variables
def test_hours_of_failure_under_a_steady_inflow_are_made_up_within_half_an_hour(minutes):
    assert through_an_outage(Airflow(ONE), "a", minutes, inflow_until=minutes + 40) <= 30


@pytest.mark.parametrize(("shape", "step"), [(ONE, "a"), (CHAIN, "b"), (REDUCE, "a"), (REDUCE, "reduce")], ids=str)
@pytest.mark.parametrize(("minutes", "inflow_until"), [(300, 2), (325, 2), (300, 300)])
@in_variables
def test_five_hours_of_failure_with_no_inflow_afterwards_are_made_up_within_75_minutes(
    shape, step, minutes, inflow_until
):
    assert through_an_outage(Airflow(shape), step, minutes, inflow_until, 2, splits=3 * (step == "reduce")) <= 75


def test_work_that_goes_down_in_the_middle_of_the_last_batch_leaves_nothing_in_quarantine():
    airflow = Airflow(ONE)
    airflow.source.update({f"k{n:03}": "1" for n in range(200)})
    airflow.tick({f"a:k{n:03}": "fail" for n in [70, 75, *range(80, 200)]}, MINUTE)
    for plan in [{"a:*": "fail"}] * 30 + [{}] * 7:
        airflow.tick(plan, 10 * MINUTE)
    assert None not in map(Books(airflow).finished, airflow.source)


def test_fifty_bad_items_at_the_end_of_the_last_batch_are_quarantined():
    airflow = Airflow(ONE)
    airflow.source.update({f"k{n}": "1" for n in range(10, 70)})
    for _ in range(6):
        airflow.tick({f"a:k{n}": "fail" for n in range(20, 70)})
    assert airflow.quarantined() == {f"k{n}" for n in range(20, 70)}


@pytest.mark.parametrize(("down", "skips"), [("first", "last"), ("last", "first")])
def test_a_skipped_item_confirms_no_failure(down, skips):
    airflow = Airflow(Shape(("group",)))
    for tick in range(8):
        airflow.source.update({f"k{tick}_{n}": "1" for n in range(20)})
        skipped = {f"a.{skips}:{key}": "skip" for key in airflow.source if key.endswith("_0")}
        airflow.tick(skipped | {f"a.{down}:*": "fail"}, 10 * MINUTE)
    assert "none has succeeded since" in airflow.reason
    assert not any(item.confirmed for item in airflow.items().values())


def test_a_batch_that_release_0_1_left_in_flight_is_followed_through_its_branches():
    airflow = Airflow(Shape(("branch",)))
    airflow.source.update(good="1", bad="1")
    airflow.tick({"a.left:bad": "fail"})
    with airflow.store.open() as cursor:
        [delivery] = cursor.open_deliveries
        delivery.work, delivery.followed = [DownstreamTask(step.task_id, True) for step in airflow.work], False
        cursor.commit()
    assert airflow.tick({}).slots == [("bad",)]


@pytest.mark.parametrize("alone", [False, True])
def test_an_item_that_never_reaches_the_step_that_is_down_does_not_hide_the_outage(alone):
    airflow = Airflow(CHAIN)
    for tick in range(16):
        airflow.source.update({f"none{tick}": "1"} | ({} if alone and tick % 2 else {f"k{tick}": "1"}))
        airflow.tick({f"a:none{n}": "none" for n in range(16)} | {"b:*": "fail"})
    assert "none has succeeded since" in airflow.reason
    for _ in range(5):
        airflow.tick({f"a:none{n}": "none" for n in range(16)})
    assert None not in map(Books(airflow).finished, airflow.source)


def test_a_bad_item_in_every_chunk_is_not_taken_for_an_outage_for_ever():
    airflow = Airflow(ONE, chunk_size=50)
    airflow.source.update({f"k{n}": "1" for n in range(200)})
    for _ in range(20):
        airflow.tick({f"a:k{n}": "fail" for n in range(7, 200, 50)})
    assert airflow.quarantined() == airflow.items().keys() == {"k7", "k57", "k107", "k157"}


@pytest.mark.parametrize("shape", [ONE, CHAIN, REDUCE], ids=str)
def test_bad_items_hide_no_recovery_and_are_quarantined_after_it(shape):
    airflow = Airflow(shape)
    airflow.source.update({f"k{n}": "1" for n in range(30)})
    for _ in range(6):
        airflow.tick({"a:*": "fail"})
    for _ in range(35):  # One is tried each hour, and the good one is last.
        airflow.tick({f"a:k{n}": "fail" for n in range(29)})
    assert airflow.quarantined() == airflow.items().keys() == {f"k{n}" for n in range(29)}


def test_a_stream_of_bad_items_does_not_hold_back_a_good_one():
    airflow = Airflow(ONE)
    for tick in range(22):
        airflow.source.update({f"bad{tick}_{n}": "1" for n in range(20)} | ({"good": "1"} if tick == 20 else {}))
        airflow.tick({f"a:{key}": "fail" for key in airflow.source if key != "good"}, 10 * MINUTE)
    assert Books(airflow).finished("good") == 20


def test_a_lone_failure_that_turns_out_to_be_an_outage_leaves_the_quarantine():
    airflow = Airflow(ONE)
    for key in "ab":
        airflow.source[key] = "1"
        for _ in range(8):
            airflow.tick({"a:*": "fail"})
        assert key in airflow.quarantined()
    for _ in range(3):
        airflow.tick({})
    assert all(Books(airflow).finished(key) for key in "ab")


@pytest.mark.parametrize("cleared", [0, -1])
def test_a_cleared_task_that_succeeds_finishes_a_quarantined_item(cleared):
    airflow = Airflow(CHAIN)
    airflow.source.update(bad="1", good="1")
    for _ in range(9):
        airflow.tick({"a:bad": "fail"})
    assert "1 quarantined" in airflow.reason
    airflow.history[cleared].clear_failed(downstream=True)
    airflow.history[cleared].execute({})
    assert airflow.tick({}) is None
    assert airflow.reason.endswith("2 tracked")


def test_a_clear_that_shifts_the_later_indexes_credits_nobody_wrongly():
    airflow = Airflow(Shape(("task", "tolerant")))
    airflow.source.update(x="1", y="1", z="1")
    run = airflow.tick({"a:x": "fail", "b:z": "fail"})
    run.clear_failed(downstream=False)
    run.execute({})
    assert set(run.states["b"].values()) == {"success"}
    assert not Books(airflow).finished_in("x", 0)
    assert ("x",) in airflow.tick({}).slots
