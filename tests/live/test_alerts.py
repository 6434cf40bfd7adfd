"""Alerts on a real Airflow, from sensors that have no run until a watcher starts one."""

import requests

from tests.support.servers import until
from tests.support.smtp import MailServer


def test_one_alert_of_each_kind_and_a_quarantined_file_fixed_through_the_api(airflow):
    (inbox := airflow.home / "alerts" / "inbox").mkdir(parents=True)
    (inbox / "order.json").write_text("{}")
    (inbox / "{{ 1 % 0 }}.json").write_text("{,}")
    (told := inbox.parent / "told").touch()
    airflow.add_connection("alerts_file", "generic", host=str(told))
    for dag_id in (dags := airflow.load("alerts.py")):
        airflow.unpause(dag_id)

    def alerts(*kinds):
        def lines():
            found = sorted(told.read_text().splitlines())
            return {line.split()[0] for line in found} >= set(kinds) and found

        return until(lines, f"alerts of the kinds {kinds}", timeout=300)

    alerts("quarantined")
    (inbox.parent / "fixed").touch()
    url = f"{airflow.url}/sensors/api/v1/sensors/alerts_files/sensor/retry"
    headers = {"Authorization": f"Bearer {airflow.token()}"}
    requests.post(url, json={"keys": ["order.json"]}, headers=headers, timeout=60).raise_for_status()
    until(lambda: any(run.states().get("work[0]") == "success" for run in airflow.runs("alerts_files")), "the retry")
    overdue, quarantined, recovered, rejected, stuck = alerts("overdue", "recovered", "rejected", "stuck")
    for dag_id in dags:
        airflow.pause(dag_id)

    assert overdue.startswith("overdue [] alerts_silent.sensor: a change was expected by ")
    assert quarantined.startswith("quarantined ['order.json'] alerts_files.sensor: 1 quarantined, such as 'order.json'")
    assert recovered == "recovered [] alerts_files.sensor: nothing is quarantined any more"
    assert rejected.startswith("rejected ['{{ 1 % 0 }}.json'] ")
    assert stuck.endswith("the watcher is broken: ConfigurationError: no route from the triggerer")


def test_a_mail_with_the_tasks_error_reaches_an_smtp_server(airflow, tmp_path):
    (tmp_path / "order.json").write_text("{}")
    airflow.load("mail.py")
    with MailServer() as server:
        extra = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.org"}
        airflow.add_connection("alerts_mail", "smtp", host="127.0.0.1", port=server.port, extra=extra)
        airflow.trigger("alerts_mail", folder=tmp_path).wait("failed")
        airflow.trigger("alerts_mail", folder=tmp_path).wait()
        [mail] = server.mails
    assert (mail["Subject"], mail["To"]) == ("quarantined", "team@example.org")
    assert "AirflowFailException: bad header" in mail.get_body().get_content()
