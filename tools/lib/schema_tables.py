"""Writes JSON Schemas as the C initializers of src/service/schema.h."""

import json
from dataclasses import dataclass
from typing import Any

Schema = dict[str, Any]

MINIMA = ("minimum", "minLength", "minItems")
MAXIMA = ("maximum", "maxLength", "maxItems", "maxProperties")
# A `pattern` repeats, for other readers of the document, what its `format` checks.
KEYWORDS = {
    *(*MINIMA, *MAXIMA, "type", "format", "enum", "items", "additionalProperties"),
    *("properties", "required", "default", "pattern", "description"),
}
MAX_ITEMS = 65536


def either(words: list[str]) -> str:
    *first, last = words
    return json.dumps(f"{', '.join(first)} or {last}" if first else last)


@dataclass
class Tables:
    adds_defaults: bool
    # The format of an object that may have any key, if its schema names none.
    map_format: str | None = None

    def schema(self, schema: Schema) -> str:
        if unknown := [key for key in schema if key not in KEYWORDS and key[:2] != "x-"]:
            raise SystemExit(f"src/service/schema.c cannot check {', '.join(unknown)}")
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        unbounded = MAX_ITEMS if "array" in types else "INT64_MAX"
        least = next((schema[word] for word in MINIMA if word in schema), 0)
        most = next((schema[word] for word in MAXIMA if word in schema), unbounded)
        parts = [either(types), str(least), str(most)]

        form = schema.get("format", self.map_format if "additionalProperties" in schema else None)
        if form in ("bytes", "size"):
            parts.append(".is_size = true")
        if form and form != "bytes":
            # format_size() is another function.
            parts.append(f".format = format_{'size_text' if form == 'size' else form}")
        if choices := schema.get("enum"):
            listed = ", ".join(map(json.dumps, choices))
            parts.append(f".choices = (const char *const[]){{ {listed}, NULL }}")
            parts.append(f".choices_text = {either(choices)}")
        if items := schema.get("items", schema.get("additionalProperties")):
            parts.append(f".items = &(const struct schema){self.schema(items)}")
        if "properties" in schema:
            parts.append(f".fields = {self.fields(schema)}")
        return f"{{ {', '.join(parts)} }}"

    def fields(self, schema: Schema) -> str:
        """The properties of an object."""
        rows = []
        for name, inner in schema["properties"].items():
            parts = [f'"{name}"', self.schema(inner), str(int(name in schema.get("required", ())))]
            if self.adds_defaults and "default" in inner:
                parts.append(json.dumps(json.dumps(inner["default"])))
            rows.append(f"{{ {', '.join(parts)} }}")
        return "(const struct field[]){ " + ", \\\n\t".join([*rows, "{ NULL }"]) + " }"

    def parameters(self, parameters: list[Schema]) -> str:
        """A list of parameters, as OpenRPC and OpenAPI both write one."""
        properties = {each["name"]: each["schema"] for each in parameters}
        required = [each["name"] for each in parameters if each.get("required")]
        return self.fields({"properties": properties, "required": required})
