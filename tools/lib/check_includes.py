"""Checks that includes point one way, between folders and between headers.

Run from the top of the checkout. The table is in folders.py.
"""

import graphlib
import re
import sys
from pathlib import Path

from folders import MAY_USE, folder_allows, folder_of

SEARCHED = Path("src"), Path("include"), Path("tools/vmctl")


def includes_of(path: Path) -> list[Path]:
    """Leaves out the system's headers, those that the build makes, and arch/, which all may use."""
    found = []
    for bracket, name in re.findall(r'^#\s*include ([<"])(.*?)[>"]', path.read_text(), re.M):
        places = (path.parent, *SEARCHED) if bracket == '"' else SEARCHED
        candidates = ((place / name).resolve() for place in places)
        if header := next((each for each in candidates if each.is_file()), None):
            found.append(header.relative_to(Path.cwd()))
    return found


def include_graph() -> dict[Path, list[Path]]:
    sources = (
        path for top in ("src", "include", "guest", "tools") for path in Path(top).rglob("*.[ch]")
    )
    return {path: includes_of(path) for path in sorted(sources)}


def main() -> None:
    graph = include_graph()
    problems = []

    for path, headers in graph.items():
        folder = folder_of(path)
        if folder not in MAY_USE:
            problems.append(f"{path}: {folder} is not in the table of tools/lib/folders.py")
            continue
        problems += (
            f"{path}: {folder} may not include {header}"
            for header in headers
            if not folder_allows(path, header)
        )
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        problems.append("these include one another: " + ", ".join(map(str, error.args[1])))
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
