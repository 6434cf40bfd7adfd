"""
Validates a request, which is a file's parsed content, against the pydantic model in ``FileRequestSensor``'s ``schema``.

Any error from the model rejects that one file. pydantic's report of the input values is left out of the message,
because the values may be private. ``outline_of`` describes the model, so that rejected files are read again after the
model is edited.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_provider_sensors.sources.files.request.errors import BadRequest
from airflow_provider_sensors.sources.files.request.parsing import fit_for_xcom

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

#: Defaults can make a request much larger than its file.
MAX_VALIDATED_BYTES = 8 << 20
_SHOWN_ERRORS = 5
#: With more errors than this, only their number is reported. pydantic describes all or none, at over a kilobyte each.
_DESCRIBED_ERRORS = 50_000


def validated(schema: type[BaseModel], request: bytes) -> tuple[Any, int]:
    """
    Validate the JSON ``request``. Return the model's JSON values, with fields under their aliases, and their size.
    """
    from pydantic import ValidationError

    try:
        # From JSON, not from Python values, so that a strict model accepts a date that is written as text.
        result = schema.model_validate_json(request).model_dump(mode="json", by_alias=True)
    except ValidationError as error:
        raise BadRequest(f"it does not fit {schema.__name__}: {_problems(error)}") from None
    except Exception as error:  # A validator that trips over one file must not stop the others.
        raise BadRequest(f"{schema.__name__} raised {type(error).__name__}: {error}") from None
    if (size := len(msgspec.json.encode(fit_for_xcom(result)))) > MAX_VALIDATED_BYTES:
        raise BadRequest(f"{schema.__name__} makes it larger than {MAX_VALIDATED_BYTES:,} bytes")
    return result, size


def _problems(error: ValidationError) -> str:
    """Describe the error without ``str(error)``, which quotes the values, which may be private."""
    if (count := error.error_count()) > _DESCRIBED_ERRORS:
        return f"{count:,} values are wrong or missing"
    shown = error.errors(include_url=False, include_input=False)[:_SHOWN_ERRORS]
    problems = [f"{'.'.join(map(str, problem['loc'])) or 'request'}: {problem['msg']}" for problem in shown]
    return "; ".join(problems) + (f"; and {count - len(shown)} more" if count > len(shown) else "")


def outline_of(schema: type[BaseModel]) -> str:
    """Return text that is the same in every process, and differs once a field or a validator's code is edited."""
    return " ".join(_parts(schema.__pydantic_core_schema__))


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key not in ("ref", "schema_ref", "metadata"):  # These hold memory addresses, which differ by process.
                yield from _parts([key, inner])
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _parts(inner)
    elif isinstance(value, set | frozenset):
        yield from sorted(" ".join(_parts(inner)) for inner in value)
    elif isinstance(code := getattr(value, "__code__", value), CodeType):
        yield from _parts([code.co_code, code.co_consts, code.co_names])
    else:
        yield value.__qualname__ if isinstance(value, type) else repr(value).partition(" at 0x")[0]
