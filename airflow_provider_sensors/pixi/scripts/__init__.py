"""Scripts that run as processes of their own. They import neither Airflow nor the rest of this package."""
