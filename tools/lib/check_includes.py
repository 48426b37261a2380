"""Checks that includes point one way, between folders and between headers.

Run from the top of the checkout. docs/architecture.md draws the same table.
"""

import graphlib
import re
import sys
from pathlib import Path

# What each folder may include besides itself, src/base, src/wire and the system's headers.
MAY_INCLUDE = {
    "src/base": "",
    "src/wire": "",
    "src/service": "",
    "src/memory": "",
    "src/snapshot": "",
    "src/machine": "src/memory src/snapshot",
    "src/devices": "src/memory src/snapshot",
    "src/vmm": "src/machine src/devices src/memory src/snapshot",
    "src/store": "",
    "src/convert": "",
    "src/image": "src/store src/convert",
    "src/net": "",
    "src/daemon": "src/service src/store src/image src/net src/snapshot",
    "src/lib": "include",
    "src/sandbox": "include src/service",
    "tools/vmctl": "include",
    "tools/vmctl/compose": "include tools/vmctl",
    "guest/agent": "",
    "guest/probe": "",
    "include": "",
}
SEARCHED = Path("src"), Path("include"), Path("tools/vmctl")


def includes_of(path: Path) -> list[Path]:
    """Leaves out the system's headers, and those that the build makes."""
    found = []
    for bracket, name in re.findall(r'^#\s*include ([<"])(.*?)[>"]', path.read_text(), re.M):
        places = (path.parent, *SEARCHED) if bracket == '"' else SEARCHED
        candidates = ((place / name).resolve() for place in places)
        if header := next((each for each in candidates if each.is_file()), None):
            found.append(header.relative_to(Path.cwd()))
    return found


def folder_of(path: Path) -> str:
    """The nearest folder above it that is in the table."""
    return next((str(each) for each in path.parents if str(each) in MAY_INCLUDE), str(path.parent))


def main() -> None:
    sources = (
        path for top in ("src", "include", "guest", "tools") for path in Path(top).rglob("*.[ch]")
    )
    graph = {path: includes_of(path) for path in sorted(sources)}
    problems = []

    for path, headers in graph.items():
        folder = folder_of(path)
        if folder not in MAY_INCLUDE:
            problems.append(f"{path}: {folder} is not in the table of {sys.argv[0]}")
            continue
        allowed = {folder, "src/base", *MAY_INCLUDE[folder].split()}
        allowed |= set() if folder == "src/base" else {"src/wire"}
        problems += (
            f"{path}: {folder} may not include {header}"
            for header in headers
            if folder_of(header) not in allowed
        )
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        problems.append("these include one another: " + ", ".join(map(str, error.args[1])))
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
