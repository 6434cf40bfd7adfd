"""What a change sensor remembers, and how that is stored. Nothing here talks to Airflow or to a source."""
