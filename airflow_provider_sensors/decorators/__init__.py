"""TaskFlow decorators, which Airflow finds through the provider's metadata."""
