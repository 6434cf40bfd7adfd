"""The five rules for items that fail, and the splitting of groups. The journal of the tasks is the evidence."""

import random
from itertools import pairwise

import pytest

from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.delivery.outcomes import Recorder
from tests.delivery.test_outcomes import CHAIN, HOUR, MINUTE, ONE, REDUCE, Books, in_variables
from tests.support.model import Airflow, Run
from tests.support.variables import Crash, JsonStore

DOWN = {"a:*": "fail"}


def with_keys(keys, shape=ONE, **options):
    airflow = Airflow(shape, **options)
    airflow.source.update(dict.fromkeys(keys, "1"))
    return airflow


def numbered(count):
    return [f"k{n:04}" for n in range(count)]


def bad_ones(airflow):
    return {f"a:{key}": "fail" for key in airflow.source if key.startswith("bad")}


def go_on(airflow, plan, minutes, every=1):
    """Poll for so many minutes, and return the runs."""
    return [run for _ in range(minutes // every) if (run := airflow.tick(plan, every * MINUTE))]


def keys_of(run):
    return list(sum(run.slots, ()))


def kinds(airflow):
    return [alert.kind for alert in airflow.alerts]


def test_an_outage_that_starts_after_the_first_item_is_made_up_within_75_minutes():
    airflow = with_keys(keys := numbered(100))
    airflow.tick({f"a:{key}": "fail" for key in keys[1:]}, MINUTE)
    go_on(airflow, DOWN, 19)
    assert len(airflow.quarantined()) == 99
    go_on(airflow, {}, 75)
    assert None not in map(Books(airflow).finished, keys)
    assert kinds(airflow) == ["stuck", "quarantined", "recovered"]


def test_two_bad_items_and_no_good_one_are_quarantined_and_reported_and_then_take_turns():
    airflow = with_keys("xy")
    assert len(go_on(airflow, DOWN, 20)) == 5
    assert airflow.quarantined() == {"x", "y"}
    trials = go_on(airflow, DOWN, 6 * 60, every=5)
    assert list(map(keys_of, trials)) == [["x"], ["y"]] * 3
    assert all(later.at - earlier.at >= HOUR for earlier, later in pairwise(trials))
    assert [alert.message for alert in airflow.alerts] == [
        "dag.sensor: 2 items have failed and none has succeeded since; "
        "most often, task a failed with ValueError: planned",
        "dag.sensor: 2 quarantined, such as 'x': task a failed with ValueError: planned",
    ]


def overwrite_daily(airflow, plan, days):
    for _ in range(days):
        airflow.source.update({key: f"{version}+" for key, version in airflow.source.items()})
        airflow.tick(plan, 24 * HOUR)


@pytest.mark.parametrize("shape", [ONE, REDUCE], ids=["mapped", "batch-level"])
@pytest.mark.parametrize("keys", ["x", "xyz"])
def test_files_that_are_overwritten_before_each_second_attempt_are_reported_once(keys, shape):
    airflow = with_keys(keys, shape)
    failing = {f"{step.task_id}:*": "fail" for step in shape.steps()}
    overwrite_daily(airflow, failing, 2)
    assert kinds(airflow) == []
    overwrite_daily(airflow, failing, 1)
    [alert] = airflow.alerts
    assert (alert.kind, sorted(alert.keys)) == ("stuck", list(keys))
    assert "none has succeeded since" in alert.message
    assert "ValueError: planned" in alert.message
    overwrite_daily(airflow, failing, 5)
    assert kinds(airflow) == ["stuck"]
    overwrite_daily(airflow, {}, 2)
    assert kinds(airflow) == ["stuck", "recovered"]


def test_a_file_that_is_overwritten_while_its_failing_task_runs_is_reported():
    airflow = with_keys("x")
    for version in "234":
        run = airflow.look()
        airflow.source["x"] = version
        assert airflow.look() is None
        run.execute(DOWN)
        airflow.clock += HOUR
    assert kinds(airflow) == ["stuck"]


def test_overwritten_files_that_succeed_every_other_day_cause_no_alert():
    airflow = with_keys("xyz")
    for plan in [DOWN, {}] * 4:
        overwrite_daily(airflow, plan, 1)
    assert kinds(airflow) == []


def test_an_overwritten_file_is_reported_although_no_poll_ends_with_it_in_quarantine():
    airflow = with_keys("x", max_attempts=1)
    overwrite_daily(airflow, DOWN, 5)
    assert kinds(airflow) == ["stuck"]


@pytest.mark.parametrize("end", ["dismiss", "skip"])
def test_an_overwritten_file_that_is_given_up_no_longer_counts_as_failing(end):
    airflow = with_keys(["bad", "good"], max_attempts=1)
    go_on(airflow, bad_ones(airflow), 2)
    for version in "123":
        airflow.source["x"] = version
        airflow.tick({"a:x": "skip"} if (version, end) == ("3", "skip") else DOWN)
    assert "none has succeeded since" in airflow.reason
    if end == "dismiss":
        with airflow.store.open() as cursor:
            Recorder(cursor, airflow, airflow.clock).record_all()
            commands.dismiss(cursor, ["x"], airflow.clock)
            cursor.commit()
    airflow.look()
    assert airflow.quarantined() == {"bad"}
    assert "none has succeeded since" not in airflow.reason


def test_items_that_still_fail_beside_good_ones_cause_no_further_alert():
    airflow = with_keys(["bad1", "bad2"])
    go_on(airflow, DOWN, 20)
    for key in numbered(6):
        airflow.source[key] = "1"
        go_on(airflow, bad_ones(airflow), 120, every=30)
    assert [item.is_final for item in airflow.items().values()] == [True, True]
    assert kinds(airflow) == ["stuck", "quarantined"]


@in_variables
def test_a_bad_item_every_ten_minutes_and_a_good_one_every_hour():
    airflow = Airflow(ONE)
    for tick in range(144 + 24):
        airflow.source.update({f"bad{tick}": "1"} if tick < 144 else {})
        airflow.source[f"good{tick // 6}"] = "1"
        go_on(airflow, bad_ones(airflow), 10, every=5)
    assert len(airflow.quarantined()) == 144
    assert all(item.is_final for item in airflow.items().values() if item.failures)
    assert max(map(len, Books(airflow).given.values())) <= 8


def test_a_good_item_after_two_bad_ones_and_a_stream_of_skips_goes_in_the_next_run():
    airflow = with_keys(["bad1", "bad2"])
    for key in numbered(30):
        airflow.source[key] = "1"
        airflow.tick(bad_ones(airflow) | {f"a:{key}": "skip"}, 5 * MINUTE)
    airflow.source["good"] = "1"
    assert "good" in keys_of(airflow.tick(bad_ones(airflow)))


@pytest.mark.parametrize("minutes", [4, 20], ids=["in back-off", "quarantined"])
def test_a_retry_of_one_key_while_six_are_failing_runs_that_key(minutes):
    airflow = with_keys("abcdef")
    go_on(airflow, DOWN, minutes + 1)
    with airflow.store.open() as cursor:
        commands.retry(cursor, ["d"], airflow.clock)
        cursor.commit()
    assert keys_of(airflow.tick(DOWN)) == ["d"]


def test_airflow_fail_exception_takes_one_run_and_the_alert_has_its_text():
    airflow = with_keys("x")
    airflow.tick({"a:x": "refuse"}, 0)
    airflow.source["good"] = "1"
    assert list(map(keys_of, go_on(airflow, {}, 3 * 60, every=30))) == [["good"]]
    [alert] = airflow.alerts
    assert alert.message.endswith("such as 'x': task a failed with AirflowFailException: bad header")


def test_airflow_fail_exception_in_a_chunk_quarantines_only_its_item():
    airflow = with_keys(numbered(8), chunk_size=8)
    assert len(go_on(airflow, {"a:k0005": "refuse"}, 30)) == 4
    assert airflow.quarantined() == airflow.items().keys() == {"k0005"}


@pytest.mark.parametrize("has_raised", [True, False])
def test_only_a_task_that_may_still_be_running_has_a_grace_period(has_raised):
    airflow = with_keys("x")
    airflow.ended_at = lambda delivery: airflow.clock
    run = airflow.tick(DOWN, MINUTE)
    if not has_raised:  # A user has marked it as failed.
        run.xcoms.clear()
    assert bool(airflow.tick({})) == has_raised


@pytest.mark.parametrize("bad", ["k0000", "k0077", "k0199"])
def test_the_halves_of_a_batch_level_task_go_out_with_no_back_off(bad):
    airflow = with_keys(numbered(200), REDUCE)
    while airflow.tick({f"reduce:{bad}": "fail"}, seconds=0):
        assert len(airflow.history) <= 1 + 2 * 8
    assert airflow.items().keys() == {bad}


@pytest.mark.parametrize(("shape", "step"), [(ONE, "a"), (REDUCE, "reduce")], ids=str)
@in_variables
def test_a_failing_group_of_2500_costs_tens_of_tasks_and_is_made_up_afterwards(shape, step):
    airflow = with_keys(numbered(2_500), shape, chunk_size=2_500)
    go_on(airflow, {f"{step}:*": "fail"}, 3 * 60, every=2)
    assert len(airflow.quarantined()) == 2_500
    assert sum(each.task_id == step for each in airflow.journal) < 100
    go_on(airflow, {}, 75)
    assert not airflow.items()


@in_variables
def test_many_chunks_that_fail_alike_are_not_all_split():
    airflow = with_keys(numbered(2_000), chunk_size=100)
    go_on(airflow, DOWN, 30)
    assert len(airflow.quarantined()) == 2_000
    assert len(airflow.journal) <= 20 * 5 + 50


class History:
    """Draws what happens to one sensor, and checks the rules after each poll."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.airflow = Airflow(dice.choice([ONE, CHAIN, REDUCE]), chunk_size=dice.choice([None, None, 3, 8]))
        self.airflow.store = OneCursor(VariablesHome(variables := JsonStore()))
        self.variables, self.steps = variables, [step.task_id for step in self.airflow.shape.steps()]
        self.plan, self.down, self.last_trial = {}, None, 0

    def add_items(self, tick):
        for key in (f"k{tick}_{n}" for n in range(self.dice.choice([0, 0, 0, 1, 2, 7]))):
            self.airflow.source[key] = "1"
            step, action = self.dice.choice(self.steps), self.dice.choice(["fail", "fail", "refuse", "skip"])
            if self.dice.random() < 0.15 and (step, action) != ("reduce", "skip"):
                self.plan[f"{step}:{key}"] = action

    def tick(self, seconds, is_eventful=True):
        airflow, dice, before = self.airflow, self.dice, self.airflow.items()
        self.variables.calls_left = dice.randrange(12) if is_eventful and dice.random() < 0.15 else float("inf")
        try:
            run = airflow.look()
        except Crash:
            airflow.history.append(run := Run(len(airflow.history), [], [], []).execute({}))
            run.states["sensor"], run.at = {-1: "failed"}, airflow.clock
        self.variables.calls_left = float("inf")
        if run and run.slots:
            self.check_further_attempts(run, before)
            run.execute(self.plan | self.outage(keys_of(run), is_eventful))
        airflow.clock += seconds

    def outage(self, keys, is_eventful):
        """An outage begins or ends at any item of a batch."""
        was_down, turn = self.down, self.dice.randrange(len(keys))
        if not is_eventful:
            return {}
        if self.dice.random() < 0.12:
            self.down = None if was_down else self.dice.choice(self.steps)
        steps = [was_down] * turn + [self.down] * (len(keys) - turn)
        return {f"{step}:{key}": "fail" for step, key in zip(steps, keys, strict=True) if step}

    def successes(self, books):
        """Return the runs in which some item passed every step."""
        passed = ((key, run) for key, runs in books.given.items() for run in runs if books.finished_in(key, run))
        return {run for key, run in passed if all(books.ran[key, run][step] == [None] for step in self.steps)}

    def check_further_attempts(self, run, before):
        """Rule 4: a quarantined item runs only after a success, or as the one trial of an hour."""
        again = [key for key in keys_of(run) if key in before and before[key].state == "quarantined"]
        assert not any(before[key].is_final for key in again)
        books = Books(self.airflow)
        if trials := [key for key in again if max(self.successes(books), default=-1) < books.given[key][-2]]:
            assert len(trials) == 1
            assert run.at - self.last_trial >= HOUR
            self.last_trial = run.at

    def failures_alone(self, key):
        """Return the runs in which a task failed that had only this key, and whether it refused the key."""
        alone = [each for each in self.airflow.journal if each.keys == (key,) and each.action in ("fail", "refuse")]
        return {each.run: each.action == "refuse" and each.task_id != "reduce" for each in alone}

    def confirmed_failures(self, books, key):
        previous = {later: earlier for earlier, later in pairwise(books.given[key])}
        successes = self.successes(books)
        spans = (range(previous.get(run, run - 1) + 1, run + 1) for run in self.failures_alone(key))
        return sum(bool(successes.intersection(span)) for span in spans)


@in_variables
@pytest.mark.parametrize("seed", range(30))
def test_the_rules_hold_through_bad_items_outages_skips_groups_and_crashes(seed):
    history = History(seed)
    airflow, arrived = history.airflow, {}
    for tick in range(50):
        history.add_items(tick)
        arrived |= {key: len(airflow.history) for key in airflow.source if key not in arrived}
        history.tick(history.dice.choice([MINUTE, 5 * MINUTE, HOUR]))
    for tick in range(400):  # Good items go on arriving, until nothing else is left to try.
        airflow.source[f"late{tick // 4}"] = "1"
        history.tick(20 * MINUTE, is_eventful=False)
        if all(item.is_final for key, item in airflow.items().items() if key in arrived):
            break
    books, items = Books(airflow), airflow.items()
    for key, first_run in arrived.items():
        waited = [run for run in airflow.history[first_run : books.given[key][0]] if run.slots]
        assert len(waited) <= 3, f"rule 1: {key} was held back"
        refused_in = [run for run, refused in history.failures_alone(key).items() if refused]
        assert refused_in in ([], books.given[key][-1:]), f"rule 5: {key} ran again"
        if key not in items:
            assert books.finished(key) is not None, f"{key} was lost"
            continue
        assert items[key].is_final, f"{key} is still tried"
        assert items[key].error in ("ValueError: planned", "AirflowFailException: bad header")
        if not refused_in:
            assert sum(key in each.keys and bool(each.action) for each in airflow.journal) >= 5, f"rule 2: {key}"
            assert history.confirmed_failures(books, key) >= 3, f"rule 3: {key} was given up early"
    assert ("quarantined" in kinds(airflow)) >= bool(items.keys() & arrived.keys())
