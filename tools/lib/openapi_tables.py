"""openapi_tables.py OPENAPI.YAML HEADER JSON: makes the service's C tables, and the JSON form."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml


def check(node: Any) -> None:
    if node is None:
        sys.exit("openapi.yaml has a key with no value: is a description's comma not quoted?")
    if isinstance(node, (list, dict)):
        for item in node.values() if isinstance(node, dict) else node:
            check(item)


def main() -> None:
    source, header_path, json_path = map(Path, sys.argv[1:])
    api = yaml.safe_load(source.read_text())
    check(api)
    # These only hold the YAML's anchors.
    api["components"] = {key: part for key, part in api["components"].items() if key[:2] != "x-"}
    json_path.write_text(json.dumps(api, indent=1) + "\n")

    paths = api["paths"].values()
    names = [each["operationId"] for path in paths for each in path.values() if "responses" in each]
    operations = ", ".join(f'{{ "{name}", route_{name} }}' for name in names)
    lines = [
        "/* Made from docs/openapi.yaml. */",
        "#pragma once",
        f"#define OPENAPI_OPERATIONS {operations}",
        f"#define OPENAPI_JSON {json.dumps(json.dumps(api, separators=(',', ':')))}",
    ]
    header_path.write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
