"""
Installs the pixi program from a conda channel with py-rattler.

``environment.py`` runs this script if pixi is not on ``PATH``. Its arguments are the channel, the requirement and the
folder to install into.
"""

import asyncio
import os
import sys


async def install(channel: str, requirement: str, prefix: str) -> None:
    import rattler

    records = await rattler.solve([channel], [requirement], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Rattler's threads can crash an interpreter that is shutting down.
