"""The source of ``SqlChangeSensor``: the rows of a query, followed by a watermark column. Start at ``hook.py``."""
