#!/usr/bin/env python3
"""Forks a warm interpreter five ways, plots a random walk in each, and keeps the highest.

Usage: main.py TEMPLATE

The template needs ipykernel, NumPy and Matplotlib. Each plot is saved here.
"""

import asyncio
import sys
from pathlib import Path

from vmfork_sandbox import AsyncClient, AsyncSandbox

WARM_UP = "import numpy, matplotlib.pyplot as plt; rng = numpy.random.default_rng()"
WALK = "walk = rng.normal(size=200).cumsum(); plt.plot(walk); plt.show(); float(walk[-1])"


async def walk(box: AsyncSandbox) -> float:
    result = (await box.run_python(WALK)).check()
    Path(f"{box.id}.png").write_bytes(result.values[0].png or b"")
    return float(result.text or "")


async def main(template: str) -> None:
    async with AsyncClient() as client:
        async with await client.create(template) as parent:
            (await parent.run_python(WARM_UP)).check()
            children = await parent.fork_many(5)
        heights = await asyncio.gather(*map(walk, children))
        best = children.pop(heights.index(max(heights)))
        await asyncio.gather(*(other.destroy() for other in children))
        print(best.id, max(heights))


asyncio.run(main(sys.argv[1]))
