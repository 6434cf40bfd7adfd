"""What the benchmarks on real deployments load into Airflow and Dagster."""
