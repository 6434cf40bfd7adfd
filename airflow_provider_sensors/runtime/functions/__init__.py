"""
Holds what the sensors that call a user's function share: sending it to another process, and filling its parameters.

``sources/functions/`` and ``sources/pixi/`` build on this package.
"""
