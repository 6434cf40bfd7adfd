"""Hooks of the live tests. The triggerer can import them from here, which it cannot from a DAG file."""
