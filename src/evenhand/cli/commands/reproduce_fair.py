"""`evenhand reproduce fair`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evenhand.cli.options import OutFolder, Seed, columns
from evenhand.cli.settings import parsed
from evenhand.cli.show import show_table

_COLUMNS_ABREAST = 6
_PARTS = (
    "statistics (Table 2), case-study (Figs. 2-4), comparison (Table 3), ablations (Figs. 6-7, Table 4), "
    "curves (Fig. 8), embeddings (Fig. 9), regrouped (Table 5) or sweep (Fig. 10). Repeatable. Default: all."
)


def reproduce_fair(
    out: OutFolder = Path("fair-study"),
    data: Annotated[
        Path | None, Option(help="A folder with a folder for each data set. Default: download MovieLens-100K.")
    ] = None,
    dataset: Annotated[
        list[str] | None, Option(help="ml-100k (the default), amazon-grocery or wiki-vote. Repeatable.")
    ] = None,
    part: Annotated[list[str] | None, Option(help=_PARTS)] = None,
    method: Annotated[
        list[str] | None,
        Option(help="Repeatable. Default: every method but fair-paper, which has the paper's settings and is slow."),
    ] = None,
    runs: Annotated[int, Option(min=1, help="Splits, each with its own seed.")] = 5,
    seed: Seed = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of FAiR. Repeatable.")
    ] = None,
    url: Annotated[str | None, Option(help="Where u.data and u.user are downloaded from. Default: GroupLens.")] = None,
) -> None:
    """The experiments of FAiR (Liu, Fang and Wu, TOIS 2023). Run it again with the same --out to resume."""
    from evenhand.experiments.reproductions.fair import corpora, study

    result = study.reproduce_fair(
        out,
        data,
        datasets=columns(dataset) or ["ml-100k"],
        parts=columns(part),
        methods=columns(method),
        runs=runs,
        seed=seed,
        settings=parsed(settings),
        url=url or corpora.MOVIELENS_URL,
    )
    for name, findings in result.findings.items():
        for table in (table for finding in findings.values() for table in finding.tables):
            print(f"{name}. {table.title}")
            for first in range(2, len(table.header), _COLUMNS_ABREAST):
                header, *rows = (
                    row[:2] + row[first : first + _COLUMNS_ABREAST] for row in (table.header, *table.cells())
                )
                show_table(header, (row for row in rows if any(row[1:])))
                print()
    failed = f" {len(result.failures)} runs failed; the report says why." if result.failures else ""
    print(f"Wrote {out / 'report.html'} and {out / 'results.json'}.{failed}")
