"""What Airflow's provider discovery reads. It runs at the start of every Airflow process, so it imports nothing."""

from typing import Any


def _listed(*modules: str) -> list[dict[str, Any]]:
    return [{"integration-name": "Sensors", "python-modules": [f"{__package__}.{module}" for module in modules]}]


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-sensors",
        "name": "Sensors",
        "description": "Sensors that remember what is done and hand changes to mapped tasks.",
        "integrations": [{"integration-name": "Sensors", "tags": ["software"]}],
        "sensors": _listed(
            "runtime.change_sensor",
            "sources.checksums.sensor",
            "sources.files.request_sensor",
            "sources.files.set_sensor",
            "sources.pixi.change_sensor",
            "sources.pixi.sensor",
            "sources.rows.sensor",
            "sources.statuses.change_sensor",
            "sources.statuses.sensor",
        ),
        "hooks": _listed(
            "runtime.change_hook",
            "sources.pixi.credentials",
            "sources.statuses.hook",
            "sources.statuses.http_hook",
            "sources.statuses.log_hook",
            "sources.statuses.sql_hook",
        ),
        "triggers": _listed("triggers.check", "triggers.watcher"),
        "config": {
            "change_sensors": {
                "description": "Settings of the change sensors in airflow-provider-sensors.",
                "options": {
                    "cursor_conn_id": {
                        "description": (
                            "The id of a PostgreSQL connection in which to keep cursors. "
                            "If this option is empty, cursors are kept in Airflow's Variables."
                        ),
                        "version_added": "0.3.0",
                        "type": "string",
                        "example": "cursors",
                        "default": "",
                    }
                },
            }
        },
        "cli": ["airflow_provider_sensors.admin.cli.definition.get_cli_commands"],
        "task-decorators": [
            {
                "name": "change_sensor",
                "class-name": "airflow_provider_sensors.sources.functions.sensor.change_sensor_task",
            },
            {
                "name": "pixi_change_sensor",
                "class-name": "airflow_provider_sensors.sources.pixi.change_sensor.pixi_change_sensor_task",
            },
            {"name": "pixi_sensor", "class-name": "airflow_provider_sensors.sources.pixi.sensor.pixi_sensor_task"},
            {"name": "per_item", "class-name": "airflow_provider_sensors.per_item.decorator.per_item_task"},
        ],
        "connection-types": [
            {
                "connection-type": "pixi",
                "hook-name": "Pixi",
                "hook-class-name": "airflow_provider_sensors.sources.pixi.credentials.PixiHook",
                "ui-field-behaviour": {
                    "hidden-fields": ["port", "schema"],
                    "relabeling": {"password": "Token or password"},
                    "placeholders": {"host": "The channel's or index's host", "extra": '{"auth_type": "auto"}'},
                },
            }
        ],
    }
