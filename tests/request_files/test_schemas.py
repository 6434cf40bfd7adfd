import json
from datetime import date

import pytest
from pydantic import BaseModel, Field, field_validator

from airflow_provider_sensors.request_files.errors import BadRequest
from airflow_provider_sensors.request_files.schemas import rules_of, validated


class Request(BaseModel, strict=True):
    start: date = Field(alias="from")
    top: int = 10
    region: str = "n"

    @field_validator("region")
    @classmethod
    def known(cls, value):
        return {"n": "n", "north": "n"}[value]


def test_the_validated_request_is_json_that_the_model_reads_again():
    request = validated(Request, b'{"from": "2024-01-01", "region": "north"}')
    assert request == {"from": "2024-01-01", "top": 10, "region": "n"}
    assert validated(Request, json.dumps(request).encode()) == request


def test_each_fault_is_named_without_its_value():
    with pytest.raises(BadRequest, match="Request: from: Field required; top: Input should be") as caught:
        validated(Request, b'{"top": "hunter2"}')
    assert "hunter2" not in str(caught.value)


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
        return rules_of(names["Model"])

    assert rules() == rules()
    assert len({rules(), rules(kind="str"), rules(allowed="{'a', 'c'}")}) == 3
