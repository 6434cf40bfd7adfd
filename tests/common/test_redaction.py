import pytest

from airflow_provider_sensors.common.redaction import masked


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("url: /jobs?token=hunter2&id=1 (refused)", "url: /jobs?token=***&id=*** (refused)"),
        ("url: '/jobs?any=hunter2' (refused)", "url: '/jobs?any=***' (refused)"),
        ("api_key=hunter2 was refused", "api_key=*** was refused"),
        ('{"error": "expired", "access_token": "hunter2"}', '{"error": "expired", "access_token": "***"}'),
        ("host=db password=hunter2 port=1", "host=db password=*** port=1"),
        ("ftp://me:hunter2@host/a", "ftp://***@host/a"),
    ],
)
def test_a_message_shows_where_its_secret_stood(message, shown):
    assert masked(message) == shown


@pytest.mark.parametrize(
    "message", ["date=2027-01-02/a.csv", "tokens.json is late", '{"author": "me"}', "jobs[?id=='7']"]
)
def test_a_harmless_message_is_left_alone(message):
    assert masked(message) == message
