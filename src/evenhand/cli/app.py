"""The commands, and how errors and notes reach the terminal."""

import io
import logging
import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from evenhand.errors import InputError
from evenhand.registry import resolve

COMMANDS = {
    "demo": "evenhand.cli.commands.run:demo",
    "run": "evenhand.cli.commands.run:run",
    "split": "evenhand.cli.commands.prepare:split",
    "train": "evenhand.cli.commands.prepare:train",
    "import": "evenhand.cli.commands.prepare:import_model",
    "repair": "evenhand.cli.commands.repair:repair",
    "recommend": "evenhand.cli.commands.recommend:recommend",
    "audit": "evenhand.cli.commands.audit:audit",
    "exposure": "evenhand.cli.commands.traffic:exposure",
    "serve": "evenhand.cli.commands.traffic:serve",
    "update": "evenhand.cli.commands.repair:update",
    "compare": "evenhand.cli.commands.compare:compare",
    "methods": "evenhand.cli.commands.methods:methods",
    "export": "evenhand.cli.commands.export:export",
    "simulate": "evenhand.cli.commands.simulate:simulate",
}
REPRODUCTIONS = {
    "fair": "evenhand.cli.commands.reproduce_fair:reproduce_fair",
    "new-items": "evenhand.cli.commands.reproduce_new_items:reproduce_new_items",
}


def in_command_line_terms(message: str) -> str:
    """The library's messages name arguments as Python does: `min_rating`, `by='time'`. Here they become options."""
    app: Any = typer.main.get_command(build())
    commands = [*app.commands.values(), *app.commands["reproduce"].commands.values()]
    flags: dict[str, str] = {
        option.name: option.opts[0] for command in commands for option in command.params if "--" in option.opts[0]
    }

    def reworded(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name in COMMANDS and name not in flags:
            return f"`evenhand {name}`"
        if name not in flags:
            return match[0]
        if value == "False":
            return flags[name].replace("--", "--no-")
        return flags[name] if value is None else flags[name] + " " + re.sub(r"^'([\w,.-]+)'$", r"\1", value)

    return re.sub(r"(?<!extra )`(\w+)(?:=([^`]+))?`", reworded, message)


class _Notes(logging.Handler):
    """Each distinct note once, on standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._said:
            self._said.add(note)
            print(f"Note: {in_command_line_terms(note) if '`' in note else note}", file=sys.stderr)


class _Command(TyperCommand):
    """Refuses an option that is given twice. The parser would keep the last without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(args=list(args))[2])
        for option, times in given.items():
            if times > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise InputError(f"{option.opts[0]} is given {times} times, and takes one value.")
        return super().parse_args(ctx, args)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evenhand {version('evenhand')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure and repair unfairness in recommenders, within an accuracy budget. Start with `evenhand demo`."""


def _group(commands: dict[str, str]) -> typer.Typer:
    group = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for name, address in commands.items():
        group.command(name, cls=_Command)(resolve(address))
    return group


def build() -> typer.Typer:
    app = _group(COMMANDS)
    app.callback()(_options)
    app.add_typer(_group(REPRODUCTIONS), name="reproduce", help="Repeat a publication's experiments.")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a requirement failed, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label that the terminal cannot show must not fail the job.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, notes = logging.getLogger("evenhand"), _Notes()
    level = logger.level
    logger.addHandler(notes)
    logger.setLevel(logging.INFO)
    try:
        build()(arguments, prog_name="evenhand")
    except (InputError, OSError, MemoryError) as error:
        print(f"Error: {in_command_line_terms(str(error)) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(notes)
        logger.setLevel(level)
