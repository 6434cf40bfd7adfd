from airflow_provider_sensors.runtime.triggers.watcher import ChangeWatcherTrigger

__all__ = ["ChangeWatcherTrigger"]
