"""Runs a callable in a Pixi environment: the environment, the processes, and what crosses between them."""
