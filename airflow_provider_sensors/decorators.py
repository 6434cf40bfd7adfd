"""TaskFlow decorators, which Airflow finds through the provider's metadata. ``decorators.pyi`` has their types."""

from airflow.sdk import task

__all__ = ["task"]
