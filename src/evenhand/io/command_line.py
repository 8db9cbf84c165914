"""The command that repeats a Python call, for a report. Files are named without their folders."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import fields

from evenhand.io.sources import File, as_file, table_name

_FLAGS = {"floors": "floor", "caps": "cap"}
_TABLES = ("users", "items", "train", "test", "exclude", "pool", "candidates")


def command_line(command: str, source: object = None, **options: object) -> str:
    """Options that are None are left out. A table in memory gets a name in capitals.

    >>> command_line("run", File("data/my log.csv", sheet="2026"), k=5, repeats=True, floors={"Acme": 0.1}, by=None)
    "evenhand run 'my log.csv' --sheet 2026 --k 5 --repeats --floor Acme=0.1"
    """
    words = ["evenhand", command, *([] if source is None else [_word(source, "log")])]
    file = as_file(source)
    reading = {} if file is None else {field.name: getattr(file, field.name) for field in fields(File)[1:]}
    for name, value in (reading | {name: value for name, value in options.items() if value is not None}).items():
        flag = "--" + _FLAGS.get(name, name).replace("_", "-")
        if isinstance(value, Mapping):
            pairs = [f"{key}={one if isinstance(one, str) else json.dumps(one)}" for key, one in value.items()]
            value = ",".join(pairs) if name == "events" else pairs
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for one in value if isinstance(value, list | tuple) else [value]:
                words += [flag, _word(one, name, is_table=name in _TABLES)]
    return shlex.join(words)


def _word(value: object, name: str, *, is_table: bool = True) -> str:
    if not is_table and not isinstance(value, os.PathLike):
        return str(value)
    return table_name(value) if as_file(value) else name.upper()
