"""`recommend`: a model's lists as a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.options import Files, reads_files


@reads_files
def recommend(
    files: Files,
    model: options.StoredModel,
    out: Annotated[Path, Option(help="The lists to write: .parquet, .csv, .tsv, .jsonl, .arrow or .xlsx.")],
    k: options.K = 10,
    users: Annotated[Path | None, Option(help="A table whose user column says whom to serve. Default: all.")] = None,
    exclude: options.Exclude = None,
    pool: options.Pool = None,
    candidates: options.Candidates = None,
) -> None:
    """Write each user's top k."""
    from evenhand.data.output import check_writable, write_table

    check_writable(out)
    lists = eh.load(model).recommend(
        files(users), k, exclude=files.each(exclude), pool=files(pool), candidates=files(candidates)
    )
    write_table(lists, out)
    print(f"Wrote {out}: {len(lists):,} rows for {lists['user'].n_unique():,} users.")
