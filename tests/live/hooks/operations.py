"""A source that only a process with access to connections can read."""

from airflow_provider_sensors import ChangeHook


class ConnectionHook(ChangeHook):
    """Its entries are a connection's extras."""

    def __init__(self, conn_id):
        self.conn_id = conn_id

    def read(self):
        print("A hook may print.")
        return self.get_connection(self.conn_id).extra_dejson
