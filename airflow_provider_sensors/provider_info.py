"""What Airflow's provider discovery reads. It runs at the start of every Airflow process, so it imports nothing."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-sensors",
        "name": "Sensors",
        "description": "Sensors that remember what is done and hand changes to mapped tasks.",
    }
