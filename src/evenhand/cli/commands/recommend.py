"""`recommend`: a model's lists as a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files, writing
from evenhand.cli.show import number, show_table
from evenhand.errors import InputError


@reads_files
def recommend(
    files: Files,
    model: options.StoredModel,
    out: Annotated[
        Path | None, Option(help="The lists to write: .parquet, .csv, .tsv, .jsonl, .arrow or .xlsx.")
    ] = None,
    k: options.K = 10,
    user: Annotated[
        list[str] | None, Option(metavar="ID", help="A user to serve; without --out, on the screen. Repeatable.")
    ] = None,
    users: Annotated[Path | None, Option(help="A table whose user column says whom to serve. Default: all.")] = None,
    history: Annotated[
        Path | None, Option(help="The interactions of users whom the model was not trained on, to serve them.")
    ] = None,
    exclude: options.Exclude = None,
    pool: options.Pool = None,
    candidates: options.Candidates = None,
    repeats: options.Repeats = None,
) -> None:
    """Write each user's top k, or show one user's."""
    from evenhand.io.output.atomic import write_table
    from evenhand.io.output.writers import table_format

    if user and users:
        raise InputError("Give --user or --users, not both.")
    if out is None and not user:
        raise InputError("Name the file to write with --out, or a --user to show.")
    if out is not None:
        table_format(str(out))
    with writing(out):
        lists = eh.load(model).recommend(
            user or files(users),
            k,
            exclude=files.each(exclude),
            pool=files(pool),
            candidates=files(candidates),
            history=files(history),
            repeats=repeats,
        )
        if out is None:
            rows = ([number(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in lists.rows())
            show_table(lists.columns, rows, 2)
        else:
            write_table(lists, out)
            print(f"Wrote {out}: {len(lists):,} rows for {lists['user'].n_unique():,} users.")
