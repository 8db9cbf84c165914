"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, overload

from typer import Argument, Option

from evenhand import registry
from evenhand.data.sources import File
from evenhand.errors import InputError

Log = Annotated[Path, Argument(metavar="INTERACTIONS", help="A table of user, item[, rating][, timestamp].")]
StoredModel = Annotated[Path, Argument(metavar="MODEL", help="A stored model.")]
Train = Annotated[Path, Option(help="The training interactions.")]
Users = Annotated[Path | None, Option(help="A table of users: ids and group columns.")]
Items = Annotated[Path | None, Option(help="A table of items: ids, group columns and content.")]
UserGroup = Annotated[
    str | None, Option(metavar="COLUMN", help="Of --users. Default: the most active 5% and the rest.")
]
ItemGroup = Annotated[
    str | None, Option(metavar="COLUMN", help="Of --items. Default: the most popular 5% and the rest.")
]
Content = Annotated[list[str] | None, Option(metavar="COLUMN", help="Of --items, for content models. Repeatable.")]
By = Annotated[Literal["random", "time", "new-items"], Option(help="What to hold out.")]
MinRating = Annotated[float | None, Option(help="Leave out rows rated under this. Default: every row is a positive.")]
Seed = Annotated[int, Option(min=0, help="Seed of every random choice.")]
K = Annotated[int, Option("--k", help="The length of a list.")]
MdgDepth = Annotated[int | None, Option(help="How deep MDG looks. Default: k.")]
MaxLoss = Annotated[float | None, Option(help="The share of NDCG that may be lost. Default: 0.03.")]
Strength = Annotated[float | None, Option(help="From 0 (no change) to 1, in place of a budget.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="See `evenhand methods`. Repeatable.")
]
Exclude = Annotated[list[Path] | None, Option(help="More interactions to treat as seen. Repeatable.")]
Pool = Annotated[Path | None, Option(help="A table whose item column holds the only items to rank.")]
Candidates = Annotated[Path | None, Option(help="The only user, item pairs to rank.")]
Require = Annotated[list[str] | None, Option(help="Such as 'gini<=0.8'; exit status 1 if it fails. Repeatable.")]
OutModel = Annotated[Path, Option("--out", help="The model file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write.")]

_FILE_OPTIONS = {
    "encoding": "Of text files, such as latin-1. Default: UTF-8.",
    "separator": "Of text files.",
    "sheet": "Of workbooks.",
    "date_format": "Of timestamps written as text, such as %d/%m/%Y.",
    "columns": "Names, with commas, for the columns of a file without a header.",
    **{
        f"{role}_column": f"The name of the {role} column."
        for role in ("user", "item", "rating", "timestamp", "rank", "score")
    },
}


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
    """Put the options for reading files in place of a command's first parameter, `files: Files`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        command(Files({name: arguments.pop(name) for name in _FILE_OPTIONS}), **arguments)

    added = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)]
        )
        for name, text in _FILE_OPTIONS.items()
    ]
    own = list(inspect.signature(command).parameters.values())[1:]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return with_options


def parsed(assignments: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` texts as settings. Lists, tables and null are JSON; the method converts the rest."""
    settings = {}
    for assignment in assignments or []:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"Write a setting as NAME=VALUE, not {assignment!r}.")
        try:
            settings[name.replace("-", "_")] = json.loads(value)
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings


def method(name: str, among: dict[str, str], assignments: list[str] | None, **options: Any) -> Any:
    """The method of that name, with `--set` and those of its own options that were given."""
    given = {option: value for option, value in options.items() if value is not None}
    return registry.method_class(name, among)(**given | parsed(assignments))


def columns(names: list[str] | None) -> list[str] | None:
    """A repeatable option that also takes commas."""
    return [name.strip() for several in names for name in several.split(",")] if names else None
