"""A command's files: the options for reading them, and the checks before writing them."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, overload

from typer import Option

from evenhand.cli import options
from evenhand.errors import InputError
from evenhand.io.sources import File

_FILE_OPTIONS = {
    "encoding": "Of text files, such as latin-1. Default: UTF-8.",
    "separator": "Of text files.",
    "sheet": "Of workbooks.",
    "date_format": "Of timestamps written as text, such as %d/%m/%Y.",
    "columns": "Names, with commas, for the columns of a file without a header. Once for each width.",
    **{
        f"{role}_column": f"The name of the {role} column."
        for role in ("user", "item", "rating", "timestamp", "rank", "score")
    },
    "label_column": "A column that is false or 0 in rows that are no positives, such as clicked.",
    "event_column": "A column with the kind of each event, such as view or purchase.",
    "events": "The kinds that are positives, with their weights: 'view=1,cart=3,purchase=5'.",
    "weight_column": "A column with what each row is worth, such as its revenue.",
    "min_rating": "A lower rating is no positive, and its item is not offered to that user again.",
    "user_to_user": "The items are the users, as in following: nobody is listed to themselves.",
}
_SIDE_TABLES = {
    "users": options.Users,
    "items": options.Items,
    "user_group": options.UserGroup,
    "item_group": options.ItemGroup,
}
_WRITTEN_IN_A_FOLDER = {"split": [f"{name}.parquet" for name in ("train", "valid", "test", "ungraded", "rejected")]}
"""`run` and `compare` check theirs in Python."""
_TYPES = {"min_rating": float, "user_to_user": bool, "columns": list[str]}


@dataclass(frozen=True)
class Files:
    """Gives a path the command's options for reading files."""

    options: dict[str, Any]

    @overload
    def __call__(self, path: Path) -> File: ...
    @overload
    def __call__(self, path: Path | None) -> File | None: ...
    def __call__(self, path: Path | None) -> File | None:
        return None if path is None else File(path, **self.options)

    def each(self, paths: list[Path] | None) -> list[File]:
        return [self(path) for path in paths or []]


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options for reading files in place of a command's first parameter, `files: Files`.

    Likewise those of the tables of users and items, in place of a second one called `tables`.
    """
    own = list(inspect.signature(command).parameters.values())[1:]
    side_tables = _SIDE_TABLES if own[0].name == "tables" else {}

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        from evenhand.io.output.atomic import exclusive, require_other_than

        files = Files({name: arguments.pop(name) for name in _FILE_OPTIONS})
        outputs = [path for name in ("out", "json", "html") if (path := arguments.get(name)) is not None]
        paths = {name: value for name, value in arguments.items() if name not in ("out", "json", "html")}
        model = paths.pop("model") if command.__name__ in ("update", "repair") else None
        inputs = [
            path
            for value in paths.values()
            for path in (value if isinstance(value, list) else [value])
            if isinstance(path, Path)
        ]
        written = [output / name for output in outputs for name in _WRITTEN_IN_A_FOLDER.get(command.__name__, [""])]
        require_other_than(written, inputs)
        in_place = model is not None and model.exists() and outputs[0].exists() and model.samefile(outputs[0])
        with exclusive(outputs[0]) if in_place else nullcontext():
            given = {name: arguments.pop(name) for name in side_tables}
            tables = {name: files(value) if isinstance(value, Path) else value for name, value in given.items()}
            command(files, **arguments, **{"tables": tables} if tables else {})

    kinds = {name: Annotated[_TYPES.get(name, str) | None, Option(help=text)] for name, text in _FILE_OPTIONS.items()}
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in (side_tables | kinds).items()
    ]
    own = own[bool(side_tables) :]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return with_options


@contextmanager
def writing(*paths: Path | None) -> Iterator[None]:
    """Refuse an output path before the work, not after. Where one is standard output, messages keep out of it."""
    from evenhand.io.output.atomic import check_writable

    given = [path for path in paths if path is not None]
    if len({path.resolve() for path in given}) < len(given):
        raise InputError(f"Two outputs would both be written to {given[0]}.")
    for path in given:
        check_writable(path)
    with redirect_stdout(sys.stderr if {Path("/dev/stdout"), Path("/dev/fd/1")} & set(given) else sys.stdout):
        yield
