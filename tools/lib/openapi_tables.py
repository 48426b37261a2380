"""openapi_tables.py OPENAPI.YAML HEADER JSON: makes the service's C tables, and the JSON form."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from schema_tables import Schema, Tables

TABLES = Tables(adds_defaults=True)


def check(node: Any) -> None:
    if node is None:
        sys.exit("openapi.yaml has a key with no value: is a description's comma not quoted?")
    if isinstance(node, (list, dict)):
        for item in node.values() if isinstance(node, dict) else node:
            check(item)


def body_macro(described: Schema) -> str:
    content = described.get("requestBody", {}).get("content", {}).get("application/json")
    fields = TABLES.fields(content["schema"]) if content else "NULL"
    return f"#define OPENAPI_BODY_{described['operationId']} {fields}"


def operation(method: str, pattern: str, path: Schema) -> str:
    """A `struct operation` of the service's router."""
    described = path[method]
    name = described["operationId"]
    parameters = path.get("parameters", []) + described.get("parameters", [])
    parts = [f'"{name}"', f'"{method.upper()}"', f'"{pattern}"']
    parts.append(f".params = {TABLES.parameters(parameters)}")
    for place in ("query", "header"):
        if names := "".join(f'"{each["name"]}", ' for each in parameters if each["in"] == place):
            parts.append(f".{place}_names = (const char *const[]){{ {names}NULL }}")
    if "security" in described:
        parts.append(".is_public = true")
    if described.get("x-keeps-pause"):
        parts.append(".keeps_pause = true")

    parts.append(f".run = route_{name}")
    content = described.get("requestBody", {}).get("content", {})
    if "application/json" in content:
        parts.append(f".body = OPENAPI_BODY_{name}")
    elif content:
        parts.append(f".take = take_{name}")
    return f"{{ {', '.join(parts)} }}"


def main() -> None:
    source, header_path, json_path = map(Path, sys.argv[1:])
    api = yaml.safe_load(source.read_text())
    check(api)
    # These only hold the YAML's anchors.
    api["components"] = {key: part for key, part in api["components"].items() if key[:2] != "x-"}
    json_path.write_text(json.dumps(api, indent=1) + "\n")

    paths = api["paths"]
    found = [(key, url) for url, path in paths.items() for key in path if key != "parameters"]
    operations = ", \\\n".join(operation(method, url, paths[url]) for method, url in found)
    routes = ", ".join(f"route_{paths[url][method]['operationId']}" for method, url in found)
    lines = [
        "/* Made from docs/openapi.yaml. */",
        "#pragma once",
        "/* NOLINTBEGIN */",
        f"#define OPENAPI_ROUTES {routes}",
        f"#define OPENAPI_OPERATIONS {operations}",
        *(body_macro(paths[url][method]) for method, url in found),
        f"#define OPENAPI_JSON {json.dumps(json.dumps(api, separators=(',', ':')))}",
        "/* NOLINTEND */",
    ]
    header_path.write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
