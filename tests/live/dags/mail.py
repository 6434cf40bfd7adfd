"""A sensor that sends its alerts by mail, and whose task refuses every file."""

from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.alerts import sending

# On a busy machine, a notifier that is cut off would be tried again, and send twice.
sending.PATIENCE = sending.PATIENCE_WITH_BATCH = 120

with DAG("alerts_mail", params={"folder": ""}):

    @task
    def load(item):
        raise AirflowFailException("bad header")

    mail = SmtpNotifier(
        smtp_conn_id="alerts_mail",
        to="team@example.org",
        subject="{{ alert.kind }}",
        html_content="{{ alert.message }}",
    )
    files = FileRequestSensor(
        task_id="sense", path="{{ params.folder }}", settle_time=0, timeout=0, soft_fail=True, on_alert=mail
    )
    load.expand(item=files.output)
