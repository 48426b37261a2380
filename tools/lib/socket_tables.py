"""socket_tables.py SOCKET.YAML HEADER JSON: makes the C tables of the socket, and its JSON form."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

Schema = dict[str, Any]

# The constants of src/daemon/api/params.h, by a schema's type and format.
KINDS = {
    "boolean": "FLAG",
    "integer": "INTEGER",
    "integer bytes": "SIZE",
    "string": "TEXT",
    "string name": "NAME",
    "string path": "PATH",
    "string signal": "SIGNAL",
    "string restart": "RESTART",
    "object": "LABELS",
    "array string": "TEXTS",
    "array string variable": "ENV",
    "array string destination": "DESTINATIONS",
    "array string port": "PORTS",
    "array object": "OBJECTS",
}
BOUNDS = {"min": ("minimum", "minLength", "minItems"), "max": ("maximum", "maxLength", "maxItems")}


def kind_of(schema: Schema) -> str:
    inner = kind_of(schema["items"]) if "items" in schema else schema.get("format", "")
    return f"{schema['type']} {inner}".strip()


def param(name: str, schema: Schema, required: bool) -> str:
    kind = "CHOICE" if "enum" in schema else KINDS[kind_of(schema)]
    fields = [f'"{name}"', f"PARAM_{kind}", f".required = {int(required)}"]
    for field, keywords in BOUNDS.items():
        fields += (f".{field} = {schema[word]}" for word in keywords if word in schema)
    if kind == "CHOICE":
        *first, last = schema["enum"]
        fields.append(f'.choices = "{", ".join(first)} or {last}"')
    if kind == "OBJECTS":
        item = schema["items"]
        rows = [
            param(key, each, key in item["required"]) for key, each in item["properties"].items()
        ]
        fields.append(f".fields = {table(rows)}")
    return f"{{ {', '.join(fields)} }}"


def table(rows: list[str]) -> str:
    return "(const struct param[]){ " + ", \\\n\t".join([*rows, "{ NULL }"]) + " }"


def header(api: Schema) -> str:
    lines = ["/* Made from docs/socket.yaml. */", "#pragma once", "/* NOLINTBEGIN */"]
    lines.append(f"#define VMFORK_API_VERSION {api['info']['version']}")
    errors = api["components"]["errors"]
    lines += (f"#define RPC_{name} ({error['code']})" for name, error in errors.items())
    pairs = (f"{{ RPC_{name}, {errno} }}" for name in errors for errno in errors[name]["x-errno"])
    lines.append(f"#define RPC_ERRORS {', '.join(pairs)}")
    methods = []
    for method in api["methods"]:
        rows = [param(p["name"], p["schema"], p.get("required", False)) for p in method["params"]]
        methods.append(f'{{ "{method["name"]}", {table(rows)} }}')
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
