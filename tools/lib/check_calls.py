"""Checks that calls between modules form no ring, and that calls and includes respect the layers.

Usage, from the top of the checkout: check_calls.py BUILD [PATH...]

A module is a .c file. It calls another if its object file refers to a symbol that the other
defines, so a function in a table and a shared variable count too. Stale objects are rebuilt first.
With PATHs, only the problems that involve a file under one of them are reported. The tables are in
folders.py.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from check_includes import include_graph
from folders import LAYERS, folder_allows, folder_of, layer_allows, layer_of

CHECKED = "src", "tools/vmctl", "guest/agent"
PUBLIC_HEADER = Path("include/vmfork.h")

# For each module, the modules that it calls, and by which symbols.
Calls = dict[Path, dict[Path, list[str]]]
# The files involved, and a message.
Problem = tuple[list[Path], str]


def build_objects(build: Path) -> dict[Path, Path]:
    """An up-to-date object file of each module, without sanitizers if there is one."""
    ninja = ["ninja", "--quiet", "-C", str(build)]
    subprocess.run([*ninja, "build.ninja"], check=True, stdout=subprocess.DEVNULL)
    commands = json.loads((build / "compile_commands.json").read_text())
    objects: dict[Path, str] = {}
    for command in sorted(commands, key=lambda each: "-fsanitize" in each["command"]):
        source = Path(os.path.relpath((build / command["file"]).resolve()))
        if any(source.is_relative_to(top) for top in CHECKED):
            objects.setdefault(source, command["output"])
    built = subprocess.run([*ninja, *objects.values()], stdout=subprocess.PIPE, text=True)
    if built.returncode:
        sys.exit(built.stdout)
    return {source: build / output for source, output in objects.items()}


def read_calls(objects: dict[Path, Path]) -> Calls:
    modules = {str(output): source for source, output in objects.items()}
    listing = subprocess.check_output(["nm", "-APg", *modules], text=True)
    definers, references = defaultdict(list), []
    for line in listing.splitlines():
        output, _, entry = line.rpartition(": ")
        symbol, kind, *_ = entry.split()
        if kind in "Uwv":
            references.append((modules[output], symbol))
        else:
            definers[symbol].append(modules[output])

    calls: Calls = {source: {} for source in sorted(objects)}
    for caller, symbol in references:
        if symbol in definers:
            calls[caller].setdefault(linked_with(caller, definers[symbol]), []).append(symbol)
    return calls


def linked_with(caller: Path, definers: list[Path]) -> Path:
    """Two programs may define one name. The caller means the nearest that it may use."""
    return max(
        definers,
        key=lambda each: (folder_allows(caller, each), len(os.path.commonpath([caller, each]))),
    )


def shortest_ring(calls: Calls, start: Path) -> list[Path]:
    """A chain of modules that begins and ends with `start`, or [] if there is none."""
    chains, seen = deque([[start]]), set()
    while chains:
        chain = chains.popleft()
        for callee in calls[chain[-1]]:
            if callee == start:
                return [*chain, start]
            if callee not in seen:
                seen.add(callee)
                chains.append([*chain, callee])
    return []


def rings(all_calls: Calls) -> Iterator[Problem]:
    """Shortest first. After each ring, the call that is likeliest to be wrong is set aside."""
    calls = {caller: dict(callees) for caller, callees in all_calls.items()}
    suspects = list(calls)
    while found := [ring for start in suspects if (ring := shortest_ring(calls, start))]:
        suspects = [ring[0] for ring in found]
        ring = min(found, key=len)
        steps = list(pairwise(ring))
        chain = "".join(f"\n  -> {to} ({', '.join(calls[by][to])})" for by, to in steps)
        yield ring, f"a ring of calls: {ring[0]}{chain}"
        by, to = min(steps, key=lambda step: (layer_allows(*step), len(calls[step[0]][step[1]])))
        del calls[by][to]


def wrong_calls(calls: Calls) -> Iterator[Problem]:
    for caller, callees in calls.items():
        for callee, symbols in callees.items():
            is_public = folder_of(callee) == "src/lib" and all(
                symbol.startswith("vmfork_") for symbol in symbols
            )
            used = PUBLIC_HEADER if is_public else callee
            if not (folder_allows(caller, used) and layer_allows(caller, callee)):
                yield [caller, callee], f"{caller} may not call {callee} ({', '.join(symbols)})"


def wrong_includes(includes: dict[Path, list[Path]]) -> Iterator[Problem]:
    for path, headers in includes.items():
        if folder_of(path) in LAYERS and layer_of(path) is None:
            yield [path], f"{path} is in none of the layers of {folder_of(path)}"
        for header in headers:
            if not layer_allows(path, header):
                yield [path, header], f"{path} may not include {header}, of a higher layer"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    calls = read_calls(build_objects(Path(sys.argv[1])))
    wanted = sys.argv[2:] or CHECKED
    problems = [
        message
        for files, message in (*wrong_includes(include_graph()), *wrong_calls(calls), *rings(calls))
        if any(file.is_relative_to(top) for file in files for top in wanted)
    ]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
