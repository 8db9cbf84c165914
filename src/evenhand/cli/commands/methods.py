"""`methods`: what there is, from the registry."""

import json
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

from evenhand.cli.show import show_table
from evenhand.registry import METHODS, MODELS, REPAIRS, method_class

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_KINDS = {"integer": "whole number", "string": "text", "boolean": "true, false", "array": "list", "object": "table"}


def methods(
    name: Annotated[str | None, Argument(help="A method, to see all that it takes.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the models and repairs, with their sources and settings."""
    if as_json:
        print(json.dumps({one: _described(one) for one in ([name] if name else METHODS)}, indent=1))
    elif name:
        _show_one(name)
    else:
        for title, names in (("Models (evenhand train NAME)", MODELS), ("Repairs (evenhand repair NAME)", REPAIRS)):
            print(f"{title}\n")
            for one in names:
                _show_briefly(_described(one))
        print("`evenhand methods NAME` explains the settings; give them with --set NAME=VALUE.")


def _described(name: str) -> dict[str, Any]:
    method = method_class(name, METHODS)
    schema = method.model_json_schema()["properties"]
    return {
        "name": method.name,
        "kind": "model" if method.name in MODELS else "repair",
        "purpose": method.purpose,
        "source": method.source,
        "exportable": method.exportable,
        "export_needs": method.export_needs,
        "serves_one_user": method.serves_one_user,
        "details": method.details,
        "settings": {
            setting: {"default": one.get("default"), "values": _values(one), "meaning": one.get("description", "")}
            for setting, one in schema.items()
        },
    }


def _values(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_values(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    kind = schema.get("type", "any")
    bounds = ", ".join(f"{sign} {schema[bound]:,.10g}" for bound, sign in _BOUNDS.items() if bound in schema)
    return f"{_KINDS.get(kind, kind)} {bounds}".strip()


def _abilities(method: Mapping[str, Any]) -> str:
    serving = "Serves one user alone" if method["serves_one_user"] else "Needs all users at once"
    factors = "exports as factors" + " if its base does" * (method["kind"] == "repair")
    factors += f" with {method['export_needs']}" * bool(method["export_needs"])
    return f"{serving}; {factors if method['exportable'] else 'does not export as factors'}."


def _show_briefly(method: Mapping[str, Any]) -> None:
    lines = [
        method["purpose"],
        f"{method['source']}.",
        _abilities(method),
        f"Settings: {', '.join(method['settings'])}.",
    ]
    for place, line in enumerate(lines):
        start = f"  {method['name'] if place == 0 else '':<14}"
        print(textwrap.fill(line, 100, initial_indent=start, subsequent_indent=" " * len(start)))
    print()


def _show_one(name: str) -> None:
    method = _described(name)
    print(f"{method['name']}, a {method['kind']}: {method['purpose']}")
    print(f"Source: {method['source']}.\n{_abilities(method)}\n")
    if method["details"]:
        print(f"{method['details']}\n")
    rows = (
        (
            setting,
            "" if one["default"] is None else json.dumps(one["default"]).strip('"'),
            one["values"],
            one["meaning"],
        )
        for setting, one in method["settings"].items()
    )
    show_table(["setting", "default", "values", "meaning"], rows, text_columns=4)
