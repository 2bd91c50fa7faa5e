"""Install a conda-forge package with the conda project's library, where no client is at hand.

python scripts/conda_create.py FOLDER PACKAGE
"""

import asyncio
import sys

import rattler


async def create(folder: str, package: str) -> None:
    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(*sys.argv[1:]))
