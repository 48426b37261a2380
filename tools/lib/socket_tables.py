"""socket_tables.py SOCKET.YAML HEADER JSON: makes the C tables of the socket, and its JSON form."""

import json
import sys
from pathlib import Path

import yaml
from schema_tables import Schema, Tables


def header(api: Schema) -> str:
    lines = ["/* Made from docs/socket.yaml. */", "#pragma once", "/* NOLINTBEGIN */"]
    lines.append(f"#define VMFORK_API_VERSION {api['info']['version']}")
    errors = api["components"]["errors"]
    lines += (f"#define RPC_{name} ({error['code']})" for name, error in errors.items())
    pairs = (f"{{ RPC_{name}, {errno} }}" for name in errors for errno in errors[name]["x-errno"])
    lines.append(f"#define RPC_ERRORS {', '.join(pairs)}")
    tables = Tables(adds_defaults=False, map_format="map")
    methods = (f'{{ "{m["name"]}", {tables.parameters(m["params"])} }}' for m in api["methods"])
    lines.append(f"#define API_METHODS {', '.join(methods)}")
    return "\n".join([*lines, "/* NOLINTEND */", ""])


def main() -> None:
    source, header_path, json_path = map(Path, sys.argv[1:])
    api = yaml.safe_load(source.read_text())
    header_path.write_text(header(api))
    # These only hold the YAML's anchors.
    api["components"] = {key: part for key, part in api["components"].items() if key[:2] != "x-"}
    for method in api["methods"]:
        method["paramStructure"] = "by-name"
    json_path.write_text(json.dumps(api, indent=1) + "\n")


if __name__ == "__main__":
    main()
