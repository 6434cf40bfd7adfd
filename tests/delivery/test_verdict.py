"""What a run's task states and notes prove, in the DAGs that the drawn shapes of ``test_outcomes.py`` leave out."""

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, task, task_group

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.delivery import delivering, runs, task_outcomes, verdict
from airflow_provider_sensors.runtime.work import work_of
from tests.support.model import letters
from tests.support.sources import DictHook

OK, BAD, SKIP, UP, RUN = "success", "failed", "skipped", "upstream_failed", "running"
#: Skipped by its own ``AirflowSkipException``, and skipped by a time-out while it was running.
OWN, CUT = "own", "cut"
STOP = {"skipped": ["g.load", "publish", "notify"]}


class Given(runs.Runs):
    """A list is an expanded task, and a dict a branch's decision. Only ``other`` has returned any values: three."""

    def __init__(self, run=OK, **tasks):
        self.run = run
        self.tasks = {
            name.replace("__", "."): dict(enumerate(each)) if isinstance(each, list) else {-1: each}
            for name, each in ({"s": OK} | tasks).items()
            if each != []
        }

    def run_state(self, dag_id, run_id):
        return self.run

    def task_states(self, dag_id, run_id, task_ids):
        def state(each):
            return OK if isinstance(each, dict) else SKIP if each in (OWN, CUT) else each

        return {name: {n: state(each) for n, each in self.tasks.get(name, {}).items()} for name in task_ids}

    def xcom(self, task, key, index):
        if key == runs.RESULT:
            return [1, 2, 3] if task.task_id == "other" else []
        return self.tasks[task.task_id][index]

    def xcoms(self, task, key):
        noted = {runs.STARTED: (OWN, CUT), runs.SKIPPED_ITSELF: (OWN,)}.get(key, ())
        return [[n, 0] for n, each in self.tasks[task.task_id].items() if each in noted]


def step(name, decorator=task, **options):
    return decorator(lambda x=None, y=None: None, task_id=name, **options)


def one(items):
    step("load").expand(x=items) >> step("end", trigger_rule="all_done")()


def reduce(items):
    step("publish")(step("load").expand(x=items))


def whole(items):
    step("load")(items) >> step("notify")()


def handler(items):
    step("load").expand(x=items) >> step("alert", trigger_rule="one_failed")()


def gate(items):
    items >> step("gate")() >> step("load").expand(x=items)


def choice(items):
    items >> step("pick", task.branch)() >> [step("small").expand(x=items), step("big")(items), step("rest")()]


def choice_beside(items):
    step("pick", task.branch)() >> [step("small").expand(x=items), step("big").expand(x=items)]


def report(items):
    step("load").expand(x=items) >> step("pick", task.branch)() >> [step("mail")(), step("rest")()]


def waits(items):
    @task_group
    def g(x):
        step("ready", task.sensor)(x) >> step("load")(x)

    g.expand(x=items)


def first(items):
    step("load").expand(x=items, y=step("other")())


def last(items):
    step("load").expand(x=[1, 2], y=items)


def concat(items):
    step("load").expand(x=step("other")().concat(items))


def zipped(items):
    step("load").expand(x=items.zip(step("other")()))


def fanned_out(items):
    step("load").expand(x=step("split")(items))


def fanned_out_and_in(items):
    step("publish")(step("load").expand(x=step("split")(items))) >> step("notify")()


def fanned_out_in_full(items):
    step("load").expand(x=step("other")(items))


def errors(items):
    step("mail").expand(x=step("errors")(step("load").expand(x=items)))


def tidy_first(items):
    items >> (old := step("old")())
    step("tidy").expand(x=old) >> step("load")(items)


def far_gate(items):
    step("gate")(items) >> step("prepare")() >> step("load").expand(x=items)


def optional(items):
    step("any", task.short_circuit)(step("load").expand(x=items)) >> step("mail")()


def late_gate(items):
    step("extract").expand(x=items) >> step("open", task.short_circuit)() >> step("load")()


def enough(items):
    step("enough", task.short_circuit)(items) >> step("load")()


def latest(items):
    items >> step("latest", task.branch)() >> step("load")()


def joined(items):
    both = [step("load").expand(x=items), step("theirs")()]
    both >> step("publish", trigger_rule="none_failed_min_one_success")()


def ended(items, **options):
    step("load").expand(x=items) >> EmptyOperator(task_id="end", **options)


def announced(items):
    ended(items, outlets=[Asset("loaded")])


def torn_down(items, **options):
    step("load").expand(x=items) >> step("stop")().as_teardown(**options)


def torn_down_strictly(items):
    torn_down(items, on_failure_fail_dagrun=True)


def nested(items):
    inner = task_group(group_id="inner")(lambda x: step("load")(x))
    task_group(group_id="outer")(lambda y: inner.expand(x=items)).expand(y=[1, 2])


def stopping(x):
    step("new", task.short_circuit)(x) >> step("load")(x)


def listed_group(items):
    task_group(group_id="g")(stopping).expand(x=step("split")(items))


def stopped_and_reduced(items):
    group = task_group(group_id="g")(stopping).expand(x=items)
    group >> step("publish", trigger_rule="none_failed")() >> step("notify")()


def maintenance(items):
    items >> step("pick", task.branch)() >> [step("load")(), step("reload")(), EmptyOperator(task_id="closed")]


def delivery_of(shape, count=2, done_when=None):
    with DAG("dag"):
        sensor = ChangeSensor(task_id="s", hook=DictHook.of({}))
        shape(sensor.output)
    return Delivery("dag", "s", "run", 0, work_of(sensor, done_when), count=count)


def outcomes_of(delivery, given):
    with OneCursor().open() as cursor:
        return verdict.judge(delivery, cursor, given, now=0).outcomes


def judged(delivery, given):
    return letters(each.kind for each in outcomes_of(delivery, given))


def is_batch_level(delivery, given):
    return any(each.is_batch_level for each in outcomes_of(delivery, given) if each.kind == "failed")


@pytest.mark.parametrize(
    ("shape", "given", "outcomes"),
    [
        (one, Given(load=[OK, BAD], end=OK), "df"),  # An all_done leaf turns the run green.
        (one, Given(load=[OK, BAD, "removed"], end=OK), "df"),
        (one, Given(load=[OK, OWN], end=OK), "ds"),
        (one, Given(BAD, load=[BAD, OWN], end=OK), "fs"),
        (one, Given(load=[OK, SKIP], end=OK), "du"),  # Marked failed, and then cleared in part.
        (one, Given(BAD, load=[SKIP, CUT], end=SKIP), "ut"),
        (one, Given(load=["removed", "removed"], end=OK), "uu"),  # Renamed.
        (one, Given(load=[], end=OK), "uu"),
        (one, Given(load=SKIP, end=OK), "uu"),  # The sensor was cleared without the tasks after it.
        (one, Given(BAD, load=[OK, BAD], end=BAD), "bf"),
        (one, Given(BAD, s=BAD, load=UP, end=OK), "uu"),
        (one, Given(RUN, load=[OK, BAD], end=OK), "df"),  # Unrelated tasks keep the run going.
        (one, Given(RUN, load=[], end=OK), ""),
        (one, Given(RUN, load=[OK, "up_for_retry"], end=None), ""),
        (one, Given(BAD, load=[OK, OK], end=RUN), ""),  # A teardown outlasts "mark failed".
        (one, Given("queued", load=[OK, None], end=None), ""),
        (reduce, Given(BAD, load=[OK, BAD], publish=UP), "bf"),
        (reduce, Given(load=[OK, OWN], publish=SKIP), "bs"),
        (reduce, Given(BAD, load=[OK, OK], publish=BAD), "ff"),
        (reduce, Given(BAD, load=UP, publish=UP), "uu"),
        (whole, Given(load=OWN, notify=SKIP), "ss"),
        (whole, Given(load=OK, notify=OWN), "dd"),
        (handler, Given(load=[OK, OK], alert=SKIP), "dd"),
        (handler, Given(BAD, load=[OK, BAD], alert=BAD), "df"),
        (gate, Given(gate=OWN, load=SKIP), "uu"),
        (choice, Given(pick={"followed": ["small"]}, small=[OK, BAD], big=SKIP, rest=SKIP), "df"),
        (choice, Given(pick={"followed": ["big"]}, small=SKIP, big=OK, rest=SKIP), "dd"),
        (choice, Given(pick={"followed": ["big"]}, small=SKIP, big=SKIP, rest=SKIP), "uu"),
        (choice, Given(pick={"followed": ["rest"]}, small=SKIP, big=SKIP, rest=OK), "uu"),
        (choice_beside, Given(pick={"followed": ["big"]}, small=SKIP, big=[OK, OK]), "dd"),
        (choice_beside, Given(BAD, pick=BAD, small=UP, big=UP), "uu"),
        (report, Given(load=[OK, OK], pick={"followed": ["rest"]}, mail=SKIP, rest=OK), "dd"),
        (waits, Given(g__ready=[OK, SKIP], g__load=[OK, SKIP]), "du"),
        (first, Given(BAD, load=[OK, OK, BAD, OK, OK, OK]), "fd"),
        (last, Given(BAD, load=[OK, OK, BAD, OK]), "fd"),
        (last, Given(BAD, load=[OK, BAD, OK, OK]), "df"),
        (last, Given(load=[OK, OK, OK]), "uu"),
        (concat, Given(BAD, load=[BAD, OK, OK, OK, BAD]), "df"),
        (zipped, Given(BAD, load=[OK, BAD, OK]), "dfdu"),
        (fanned_out, Given(BAD, split=OK, load=[OK, BAD]), "ff"),
        (fanned_out, Given(split=OK, load=SKIP), "ss"),  # An empty list.
        (fanned_out, Given(split=OK, load=None), "ss"),  # As its last task sees it.
        (fanned_out, Given(BAD, split=SKIP, load=SKIP), "uu"),
        (fanned_out_in_full, Given(BAD, other=OK, load=SKIP), "uu"),
        (fanned_out_and_in, Given(split=OK, load=SKIP, publish=SKIP, notify=SKIP), "ss"),
        (errors, Given(load=[OK, OK], errors=OK, mail=SKIP), "dd"),
        (tidy_first, Given(old=OK, tidy=SKIP, load=SKIP), "uu"),
        (far_gate, Given(gate=OWN, prepare=SKIP, load=SKIP), "uu"),
        (report, Given(load=[OK, OK], pick={"followed": []}, mail=SKIP, rest=SKIP), "dd"),
        (optional, Given(load=[OK, OK], any={"skipped": ["mail"]}, mail=SKIP), "dd"),
        (late_gate, Given(extract=[OK, OK], open={"skipped": ["load"]}, load=SKIP), "uu"),
        (enough, Given(enough={"skipped": ["load"]}, load=SKIP), "uu"),
        (latest, Given(latest={"followed": []}, load=SKIP), "uu"),
        (joined, Given(load=[OWN, OWN], theirs=SKIP, publish=SKIP), "ss"),
        (joined, Given(BAD, load=[OK, OWN], theirs=SKIP, publish=SKIP), "bs"),
        (ended, Given(BAD, load=[OK, BAD], end=UP), "df"),
        (ended, Given(load=[OK, OWN], end=SKIP), "ds"),
        (announced, Given(BAD, load=[OK, BAD], end=UP), "bf"),
        (torn_down, Given(load=[OK, OK], stop=BAD), "dd"),
        (torn_down_strictly, Given(BAD, load=[OK, OK], stop=BAD), "ff"),
        (listed_group, Given(split=OK, g__new=[{}, STOP], g__load=[OK, SKIP]), "dd"),
        (listed_group, Given(split=OK, g__new=[STOP], g__load=[SKIP]), "ss"),
        (listed_group, Given(BAD, split=OK, g__new=[{}, STOP], g__load=[SKIP, SKIP]), "uu"),
        (stopped_and_reduced, Given(BAD, g__new=[STOP, {}], g__load=[SKIP, OK], publish=OK, notify=SKIP), "uu"),
        (maintenance, Given(pick={"followed": ["reload"]}, load=SKIP, reload=OK), "dd"),
        (maintenance, Given(pick={"followed": ["closed"]}, load=SKIP, reload=SKIP), "uu"),
        (nested, Given(outer__inner__load=[OK] * 4), "dd"),
        (nested, Given(BAD, outer__inner__load=[OK, OK, BAD, OK]), "ff"),
    ],
)
def test_outcomes(shape, given, outcomes):
    assert judged(delivery_of(shape, len(outcomes) or 2), given) == outcomes


@pytest.mark.parametrize("pointer", ["file:///xcoms/1", {"bucket": "xcoms"}])
def test_a_decision_is_read_through_the_xcom_backend_where_airflow_3_3_has_put_it(pointer):
    given = Given(load=[OK, OK], pick={"followed": ["rest"]}, mail=SKIP, rest=OK)
    given.value, given.xcom = given.xcom, lambda *_: pointer
    assert judged(delivery_of(report), given) == "dd"


def test_a_failure_is_batch_level_where_it_cannot_be_matched_to_an_item():
    assert is_batch_level(delivery_of(fanned_out), Given(BAD, split=OK, load=[OK, BAD]))
    assert not is_batch_level(delivery_of(reduce), Given(BAD, load=[OK, BAD], publish=UP))


@pytest.mark.parametrize("fail_fast", [False, True])
def test_failures_that_fail_fast_may_have_caused_are_batch_level(fail_fast):
    def shape(items):
        items.operator.dag.fail_fast = fail_fast
        task_group(group_id="g")(lambda x: step("a")(x) >> step("b")(x)).expand(x=items)

    assert is_batch_level(delivery_of(shape), Given(BAD, g__a=[BAD, OK], g__b=[SKIP, BAD])) == fail_fast
    assert not is_batch_level(delivery_of(shape), Given(BAD, g__a=[BAD, OK], g__b=[SKIP, OK]))


def test_airflow_fail_exception_is_the_item_s_own_failure_under_fail_fast_too():
    def shape(items):
        items.operator.dag.fail_fast = True
        task_group(group_id="g")(lambda x: step("a")(x) >> step("b")(x)).expand(x=items)

    given = Given(BAD, g__a=[BAD, OK], g__b=[SKIP, BAD])
    given.xcoms = lambda task, key: [[0, "Refused", True]] if (task.task_id, key) == ("g.a", runs.RAISED) else []
    refused, stopped = outcomes_of(delivery_of(shape), given)
    assert (refused.is_fatal, refused.is_batch_level, stopped.kind) == (True, False, "blocked")


def test_a_chain_that_a_branch_did_not_choose_leaves_the_item_a_success():
    def shape(items):
        first = step("small").expand(x=items)
        step("more").expand(x=first)
        items >> step("pick", task.branch)() >> [first, step("big").expand(x=items)]

    given = Given(pick={"followed": ["big"]}, small=SKIP, more=SKIP, big=[OK, OK])
    assert [each.is_success for each in outcomes_of(delivery_of(shape), given)] == [True, True]


def test_tasks_that_do_not_wait_for_the_sensor_are_not_its_work():
    def shape(items):
        items >> step("always", trigger_rule="always")() >> step("after")() >> step("load").expand(x=items)

    assert [each.task_id for each in delivery_of(shape).work if each.required] == ["load"]


def test_the_instances_of_a_batch_level_task_are_judged_once_and_not_for_each_item(monkeypatch):
    judged_instances, judge = [], task_outcomes.TaskOutcomes._of_instance
    monkeypatch.setattr(
        task_outcomes.TaskOutcomes, "_of_instance", lambda *args: judged_instances.append(args) or judge(*args)
    )
    assert judged(delivery_of(fanned_out, 100), Given(split=OK, load=[OK, OWN] * 50)) == "d" * 100
    assert [step.task_id for _, step, *_ in judged_instances] == ["split"] + ["load"] * 100


def test_a_step_before_done_when_counts_as_an_attempt_only_where_it_kept_the_work_from_ending_well():
    delivery = delivery_of(one, done_when="end")
    assert judged(delivery, Given(load=[OK, BAD], end=OK)) == "dd"
    assert judged(delivery_of(reduce, done_when="publish"), Given(BAD, load=[OK, BAD], publish=UP)) == "bf"


@pytest.mark.parametrize("before", [[OK, OK], [OWN, OWN]])
def test_what_ran_before_the_delivery_proves_nothing(before):
    delivery, given = delivery_of(one), Given(load=before, end=SKIP)
    delivery.leftover = delivering._have_run(delivering.Run("dag", "s", "run", []), given, delivery.work)
    assert delivery.leftover == ["load"]
    assert judged(delivery, Given(load=before, end=OK)) == "uu"


def test_only_what_its_last_task_recorded_speaks_for_a_run_whose_tasks_were_deleted():
    delivery, cleaned = delivery_of(one), Given(s=[])
    assert judged(delivery, cleaned) == "uu"
    delivery.recorded = ["succeeded", "failed"]
    assert judged(delivery, cleaned) == "du"


@pytest.mark.parametrize("takes", ["the skipped task's results", "the items too"])
def test_a_join_that_has_only_the_results_of_a_skipped_task_finishes_nothing(takes):
    def shape(items):
        loaded, closed = step("load").expand(x=items), EmptyOperator(task_id="closed")
        items >> step("is_open", task.branch)() >> [loaded, closed]
        arguments = [loaded, items] if takes == "the items too" else [loaded]
        closed >> step("report", trigger_rule="none_failed_min_one_success")(*arguments)

    given = Given(is_open={"followed": ["closed"]}, closed=OK, load=SKIP, report=OK)
    expected = "succeeded" if takes == "the items too" else "unfinished"
    assert [each.kind for each in outcomes_of(delivery_of(shape), given)] == [expected] * 2


def test_an_item_that_a_chain_has_dropped_is_done_although_its_join_with_another_sensor_is_skipped():
    def shape(items):
        other = ChangeSensor(task_id="o", hook=DictHook.of({})).output
        loads = [step("load").expand(x=step("parse").expand(x=items)), step("load_other").expand(x=other)]
        loads >> step("report", trigger_rule="none_failed_min_one_success")()

    given = Given(parse=[OK, OK], load=SKIP, report=SKIP)
    given.xcom = lambda *_: None
    assert [each.kind for each in outcomes_of(delivery_of(shape), given)] == ["succeeded"] * 2
