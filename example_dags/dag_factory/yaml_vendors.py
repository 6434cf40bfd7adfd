"""Makes the Airflow DAGs that `vendors.yaml` describes. It needs the package `dag-factory`."""

from pathlib import Path

from dagfactory import load_yaml_dags

load_yaml_dags(globals_dict=globals(), config_filepath=str(Path(__file__).resolve().with_name("vendors.yaml")))
