"""
Airflow sensors with a memory.

``__init__.pyi`` lists the public names. Each loads on first use, so that provider discovery and DAG parsing stay cheap.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
