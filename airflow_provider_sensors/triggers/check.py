from airflow_provider_sensors.runtime.triggers.check import CheckTrigger

__all__ = ["CheckTrigger"]
