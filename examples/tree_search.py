#!/usr/bin/env python3
"""A beam search in which every node is a VM: forking is the undo that a program lacks.

Usage: tree_search.py TEMPLATE [GOAL]

The template needs python3. The puzzle is to reach GOAL from 1, and each move changes the
interpreter's state for good, as a tool call or a migration would. So it is tried in a fork.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from vmfork_sandbox import Client, Sandbox

MOVES = ["n += 3", "n *= 5"]
BEAM = 2
MAX_DEPTH = 8


@dataclass
class Node:
    sandbox: Sandbox
    moves: list[str]
    distance: int


def try_move(parent: Node, goal: int, sandbox: Sandbox, move: str) -> Node:
    n = int(sandbox.run_python(f"{move}; print(n)").check().stdout)
    return Node(sandbox, [*parent.moves, move], abs(goal - n))


def search(root: Sandbox, goal: int, stack: ExitStack) -> Node:
    """Returns the best node of the last level. All the others are destroyed on the way."""
    root.run_python("n = 1").check()
    beam = [Node(root, [], abs(goal - 1))]
    threads = stack.enter_context(ThreadPoolExecutor())

    while beam[0].distance and len(beam[0].moves) < MAX_DEPTH:
        level: list[Node] = []
        for node in beam:
            forks = [stack.enter_context(fork) for fork in node.sandbox.fork_many(len(MOVES))]
            level += threads.map(partial(try_move, node, goal), forks, MOVES)
            node.sandbox.destroy()

        level.sort(key=lambda node: node.distance)
        beam = level[:BEAM]
        for node in level[BEAM:]:
            node.sandbox.destroy()
    return beam[0]


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    goal = int(sys.argv[2]) if len(sys.argv) == 3 else 103

    with ExitStack() as stack:
        best = search(stack.enter_context(Client().create(sys.argv[1])), goal, stack)
        print("; ".join(best.moves))
        # The winner is still running, in the state that those moves left.
        print(best.sandbox.run_python("print('n =', n)").stdout, end="")


if __name__ == "__main__":
    main()
