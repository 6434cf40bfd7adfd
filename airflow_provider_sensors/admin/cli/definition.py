"""
Declares the subcommands of ``airflow sensors`` and their arguments, for Airflow's command line parser.

``provider_info.py`` registers ``get_cli_commands``, and ``commands.py`` runs every subcommand. Every call of
``airflow`` imports this module, so it must import no other module of the provider.
"""

from __future__ import annotations

from airflow.cli.cli_config import (
    ARG_OUTPUT,
    ARG_VERBOSE,
    ARG_YES,
    ActionCommand,
    Arg,
    GroupCommand,
    lazy_load_command,
    positive_int,
)

_SENSOR = (
    Arg(("dag_id",), metavar="DAG", help="The id of the DAG"),
    Arg(("task_id",), metavar="TASK", help="The id of the sensor's task"),
)
_CURSOR = Arg(("cursor",), metavar="CURSOR", help="The id that `orphans` or the sensor's error gives")
#: A copy of ``STATES`` in ``cursor/keys.py``. A test checks that the two agree.
_STATES = ("quarantined", "rejected", "in_flight", "waiting", "settling", "done", "vanished")
_FILTERS = (
    Arg(("--state",), dest="states", action="append", choices=_STATES, help="The keys in this state; may be repeated"),
    Arg(("--search",), default="", metavar="TEXT", help="The keys that hold this text, in any letter case"),
    Arg(("--error",), default="", metavar="TEXT", help="The keys whose last attempt failed with exactly this error"),
)
_OPTIONS = (
    Arg(("--dry-run",), action="store_true", help="Say what it would do, and change nothing"),
    Arg(("--confirmation",), help="What a dry run printed. Nothing is changed if it would now do anything else"),
)
_SELECTION = (
    *_SENSOR,
    Arg(("keys",), metavar="KEY", nargs="*", help="Keys, or names of entries"),
    Arg(("--pattern",), help="The keys that match this shell-style pattern, such as 'north/*.json'"),
    Arg(("--quarantined",), action="store_true", help="All keys that are quarantined"),
    *_FILTERS,
    *_OPTIONS,
)
_FILE = Arg(("file",), metavar="FILE", help="The backup. An export never overwrites a file")


def _command(name: str, summary: str, *args: Arg) -> ActionCommand:
    function = lazy_load_command("airflow_provider_sensors.admin.cli.commands.run")
    return ActionCommand(name=name, help=summary, func=function, args=(*args, ARG_OUTPUT, ARG_VERBOSE))


def get_cli_commands() -> list[GroupCommand]:
    commands = [
        _command(
            "list",
            "List change sensors with their health, source, last poll and counts",
            Arg(("-d", "--dag-id"), help="Only the sensors of this DAG"),
        ),
        _command(
            "show",
            "Show a sensor's recent deliveries and what is stuck, or where one key stands and why",
            *_SENSOR,
            Arg(("key",), metavar="KEY", nargs="?", help="A key, or the name of an entry"),
            *_FILTERS,
            Arg(("--limit",), type=positive_int(allow_zero=False), default=50, help="The most keys and deliveries"),
        ),
        _command(
            "preview",
            "Show what the next poll would deliver, and change nothing",
            *_SENSOR,
            Arg(("--run",), help="A run id or logical date for the templates (default: the run that waits, or now)"),
        ),
        _command("retry", "Deliver quarantined or finished keys again", *_SELECTION),
        _command("dismiss", "Give up quarantined or waiting keys until they change again", *_SELECTION),
        _command(
            "reset",
            "Forget all that a sensor has seen and queued",
            *_SENSOR,
            Arg(
                ("--to",),
                required=True,
                choices=("baseline", "reprocess"),
                help="baseline: accept the source as it is. reprocess: deliver all of it again",
            ),
            *_OPTIONS,
            ARG_YES,
        ),
        _command("export", "Write a sensor's cursor to a SQLite file", *_SENSOR, _FILE),
        _command("import", "Replace a sensor's cursor with an exported one", *_SENSOR, _FILE, *_OPTIONS, ARG_YES),
        _command("orphans", "List the cursors that no sensor owns"),
        _command("adopt", "Have a sensor go on from another sensor's cursor", *_SENSOR, _CURSOR, *_OPTIONS),
        _command("delete", "Delete a cursor that no sensor owns", _CURSOR, *_OPTIONS, ARG_YES),
    ]
    return [GroupCommand(name="sensors", help="See and steer change sensors", subcommands=commands)]
