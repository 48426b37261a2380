"""Which folders, and which layers of a folder, may use which. To use is to include or to call.

Paths are relative to the top of the checkout. docs/architecture.md draws the same tables.
"""

from pathlib import Path

# What each folder may use besides itself, src/base, src/wire and the system's libraries.
MAY_USE = {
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
    "src/folder": "src/store",
    "src/image": "src/store src/convert",
    "src/net": "",
    "src/daemon": "src/service src/store src/convert src/folder src/image src/net src/snapshot",
    "src/lib": "include",
    "src/sandbox": "include src/service",
    "tools/vmctl": "include",
    "tools/vmctl/compose": "include tools/vmctl",
    "tools/vmctl/main.c": "include tools/vmctl tools/vmctl/compose",
    "guest/agent": "",
    "guest/probe": "",
    "include": "",
}
# The layers of a folder. Each may use only itself and those before it.
LAYERS = {
    "src/daemon": ("host", "ram", "vm", "ops", "watch", "api", "main.c"),
    "src/sandbox": ("util", "dockerfile", "model", "http", "e2b", "routes", "main.c"),
}


def folder_of(path: Path) -> str:
    """The file's entry in the table: the file itself, or else the nearest folder above it."""
    places = map(str, (path, *path.parents))
    return next((each for each in places if each in MAY_USE), str(path.parent))


def folder_allows(user: Path, used: Path) -> bool:
    folder = folder_of(user)
    allowed = {folder, "src/base", *MAY_USE.get(folder, "").split()}
    return folder_of(used) in allowed or (folder_of(used) == "src/wire" and folder != "src/base")


def layer_of(path: Path) -> int | None:
    """The position of the file's layer in its folder, or None if the file is in no layer."""
    folder = folder_of(path)
    layers = enumerate(LAYERS.get(folder, ()))
    return next((i for i, name in layers if path.is_relative_to(f"{folder}/{name}")), None)


def layer_allows(user: Path, used: Path) -> bool:
    lower, upper = layer_of(used), layer_of(user)
    return folder_of(user) != folder_of(used) or lower is None or upper is None or lower <= upper
