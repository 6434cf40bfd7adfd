"""The function that the DAG in `dag_factory/vendors.yaml` runs for each file. An item's fields are its arguments."""


def load(partition_key: str, request: dict) -> str:
    return f"loaded {partition_key}, which has {len(request)} fields"
