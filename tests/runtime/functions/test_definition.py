"""Which functions can go to another process, and in what form."""

import contextlib
import functools
import os
from functools import cache as remembered

import pytest

from airflow_provider_sensors import PassingFault
from airflow_provider_sensors.runtime.functions.calling import compiled
from airflow_provider_sensors.runtime.functions.definition import describe

LIMIT = 3
format = "shadows a builtin"


def rebuilt(function):
    definition, names = describe(function, "there"), {"__name__": "builtins"}
    exec(compiled(definition["sources"], definition["file"]), names)
    return names[definition["name"]]


def uses_a_module():
    return os.getpid()


def uses_a_default(limit=LIMIT):
    return limit


def uses_it_deep_inside():
    class Inner:
        def method(self):
            return [LIMIT for _ in "x"]


def uses_a_shadowed_builtin():
    return format


def closure(bucket):
    def inner():
        return bucket

    return inner


def generator():
    yield False


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


def limited(function):
    return functools.wraps(function)(lambda: min(function(), LIMIT))


@limited
def needs_a_constant_through_its_decorator():
    return 5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: True, "cannot be a lambda"),
        (uses_a_module, "uses_a_module uses 'os' from its module"),
        (uses_a_default, "uses 'LIMIT'"),
        (uses_it_deep_inside, "uses 'LIMIT'"),
        (uses_a_shadowed_builtin, "uses 'format'"),
        (closure("b"), "inner uses 'bucket' from an enclosing function"),
        (generator, "always be true"),
        (functools.partial(closure, 1), "must be a plain function"),
        (contextlib.ExitStack().close, "must be a plain function"),
        (doubled(closure), "wrapped by a call"),
        (needs_a_constant_through_its_decorator, "limited needs 'LIMIT'"),
        ("module.name", '"module:name"'),
    ],
)
def test_refused(function, message):
    with pytest.raises(ValueError, match=message):
        describe(function, "there")


def test_a_self_contained_function_behaves_as_written():
    def recursive(n: os.PathLike, *, text=str) -> contextlib.ExitStack:
        import dataclasses

        @dataclasses.dataclass
        class Box:
            lines: str

        unevaluated: contextlib.ExitStack = """a
# not a comment
  b"""
        return recursive(n - 1) if n else text(Box(unevaluated).lines)

    assert rebuilt(recursive)(2) == recursive(2) == "a\n# not a comment\n  b"
    assert rebuilt(recursive).__code__.co_firstlineno == recursive.__code__.co_firstlineno


def test_decorators_that_wrap_the_function_go_with_it():
    @doubled
    @remembered
    @functools.lru_cache(maxsize=1)
    def one():
        return 1

    assert rebuilt(one)() == 2


def retried(function):
    @functools.wraps(function)
    def wrapper():
        with contextlib.suppress(PassingFault):
            return function()

    return wrapper


def test_a_decorator_takes_this_packages_types_from_its_top_level():
    @retried
    def one():
        return 1

    assert "from airflow_provider_sensors import PassingFault as PassingFault" in describe(one, "there")["sources"]
    assert rebuilt(one)() == 1


def test_decorators_that_leave_the_function_alone_are_left_out():
    def marked(**_):
        return lambda function: function

    @marked(
        env_vars={"TOKEN": "s3cret"},
        more=contextlib.nullcontext(),
    )
    def one():
        return 1

    assert rebuilt(one)() == 1
    assert "s3cret" not in str(describe(one, "there"))
