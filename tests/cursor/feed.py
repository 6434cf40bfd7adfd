from airflow_provider_sensors import ChangeHook, Record, Scan


class Feed(ChangeHook):
    """Gives only the events after a position. An event is a name with its fingerprint, or with None for a removal."""

    def __init__(self):
        self.events = []

    def __deepcopy__(self, memo):
        return self

    def scan(self, snapshot):
        events = self.events[int(snapshot.version or 0) :]
        snapshot.prefetch(name for name, _ in events)
        for name, fingerprint in events:
            snapshot.put(name, Record(fingerprint)) if fingerprint else snapshot.remove(name)
        return Scan(str(len(self.events))) if events else None
