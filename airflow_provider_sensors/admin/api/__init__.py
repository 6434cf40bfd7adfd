"""Serves the JSON API under /sensors/api/v1, for scripts and for the buttons of the Sensors page."""
