import json
from datetime import date

import pytest
from pydantic import BaseModel, Field, RootModel, field_validator

from airflow_provider_sensors.sources.files.request.errors import BadRequest
from airflow_provider_sensors.sources.files.request.schemas import MAX_VALIDATED_BYTES, outline_of, validated


class Request(BaseModel, strict=True):
    start: date = Field(alias="from")
    top: int = 10
    region: str = "n"

    @field_validator("region")
    @classmethod
    def known(cls, value):
        return {"n": "n", "north": "n"}[value]


def test_the_validated_request_is_json_that_the_model_reads_again():
    request, size = validated(Request, b'{"from": "2024-01-01", "region": "north"}')
    assert request == {"from": "2024-01-01", "top": 10, "region": "n"}
    assert validated(Request, json.dumps(request).encode()) == (request, size)


def test_each_fault_is_named_without_its_value():
    with pytest.raises(BadRequest, match="Request: from: Field required; top: Input should be") as caught:
        validated(Request, b'{"top": "hunter2"}')
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("count", "told"), [(50_000, "0: Input .* and 49995 more"), (50_001, "50,001 values are")])
def test_a_flood_of_faults_is_only_counted(count, told):
    with pytest.raises(BadRequest, match=told):
        validated(RootModel[list[str]], json.dumps([0] * count).encode())


def test_defaults_cannot_swell_a_request_without_end():
    class Padded(BaseModel):
        a: str = ""
        b: str = "x" * (MAX_VALIDATED_BYTES - len('{"a":"","b":""}'))

    assert validated(Padded, b"{}")[1] == MAX_VALIDATED_BYTES
    with pytest.raises(BadRequest, match="Padded makes it larger"):
        validated(Padded, b'{"a": "1"}')


def test_a_validator_that_trips_rejects_the_file():
    with pytest.raises(BadRequest, match="Request raised KeyError"):
        validated(Request, b'{"from": "2024-01-01", "region": "up"}')


def test_rules_differ_with_fields_and_validators_but_not_between_parses_of_the_dag():
    def rules(kind="int", allowed="{'a', 'b'}"):
        names = {}
        source = f"""
from pydantic import BaseModel, field_validator
class Inner(BaseModel):
    x: {kind}
class Model(BaseModel):
    one: Inner
    two: list[Inner] = []
    check = field_validator("one")(lambda value: value.x in {allowed})
"""
        exec(source, names)
        return outline_of(names["Model"])

    assert rules() == rules()
    assert len({rules(), rules(kind="str"), rules(allowed="{'a', 'c'}")}) == 3
