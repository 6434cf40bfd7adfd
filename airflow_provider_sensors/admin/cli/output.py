"""
Prints the result of an ``airflow sensors`` command in one of Airflow's formats: table, plain, json or yaml.

The formats json and yaml print the whole result. The formats table and plain are for people, so they leave out empty
fields and cut each value to one line. Keys and reasons may hold any text from a source, so they are never interpreted
as markup or as numbers.
"""

from __future__ import annotations

import json
from typing import Any

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.compat.cli import print_table, print_yaml

Rows = list[dict[str, Any]]


def emit(data: Rows | dict[str, Any], output: str) -> None:
    """
    Print a list of rows, or one record, in the format ``output``.

    For people, a record is printed as its simple fields, then a table for each list of rows, and then any traceback.
    """
    if output == "json":
        print(json.dumps(data))
    elif output == "yaml":
        print_yaml(data)
    elif isinstance(data, list):
        _table(data, output)
    else:
        tables = {name: rows for name, rows in data.items() if isinstance(rows, list) and _are_rows(rows)}
        fields = {name: value for name, value in data.items() if name not in tables and value not in (None, "")}
        traceback = fields.pop("traceback", "")
        for name, value in fields.items():
            print(f"{name:<{max(map(len, fields))}}  {_cell(value)}")
        for name in filter(tables.get, tables):
            print(f"\n{name.capitalize()}")
            _table(tables[name], output)
        if traceback:
            print("", *map(one_line, traceback.splitlines()), sep="\n")


def _are_rows(values: list[Any]) -> bool:
    return all(isinstance(each, dict) for each in values)


def _table(rows: Rows, output: str) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if output == "table":  # A terminal is narrow, so empty columns are left out.
        columns = [name for name in columns if any(_cell(row.get(name)) for row in rows)]
    cells = [{one_line(name): _cell(row.get(name)) for name in columns} for row in rows]
    if output == "plain" and cells:
        from tabulate import tabulate  # type: ignore[import-untyped]

        print(tabulate(cells, headers="keys", tablefmt="plain", disable_numparse=True))
    else:
        print_table(cells)


def _cell(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False) if value else None
    return "" if value is None else one_line(str(value), 1000)
