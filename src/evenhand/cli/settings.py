"""From `--set` to a method with its settings."""

import json
from collections.abc import Iterable
from typing import Any

from evenhand import registry
from evenhand.errors import InputError


def parsed(assignments: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` texts as settings. Lists, tables and null are JSON; the method converts the rest."""
    settings = {}
    for assignment in assignments or []:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"Write a setting as NAME=VALUE, not {assignment!r}.")
        if name.replace("-", "_") in settings:
            raise InputError(f"--set gives {name} twice.")
        try:
            settings[name.replace("-", "_")] = json.loads(value)
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings


def method_with(name: str, among: dict[str, str], assignments: list[str] | None, **options: Any) -> Any:
    """The method of that name, with `--set` and those of its own options that were given."""
    given = {option: value for option, value in options.items() if value is not None}
    settings = parsed(assignments)
    if twice := (given.keys() & settings.keys()) - {"seed"}:
        raise InputError(f"{twice.pop()} is given both as an option and with --set.")
    return registry.method_class(name, among)(**given | settings)


def by_method(assignments: list[str] | None, methods: Iterable[str]) -> dict[str, list[str]]:
    """`METHOD.NAME=VALUE` texts as the `NAME=VALUE` of each of the methods in use, by its name in lower case."""
    own: dict[str, list[str]] = {name.lower(): [] for name in methods}
    for text in assignments or []:
        name, _, assignment = text.partition(".")
        if name.lower() not in own:
            named = ", ".join(sorted(own)) or "none"
            raise InputError(f"Write {text!r} as METHOD.NAME=VALUE, for a method that the command names: {named}.")
        own[name.lower()].append(assignment)
    return own
