"""`evenhand reproduce new-items`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from evenhand.cli.options import OutFolder, Seed, columns
from evenhand.cli.show import number, show_table

if TYPE_CHECKING:
    from evenhand.experiments.reproductions.new_items.study import Row


def reproduce_new_items(
    data: Annotated[
        Path, Option(help="A folder with a folder for each data set; see docs/reference/reproductions.md.")
    ],
    out: OutFolder = Path("new-items-study"),
    dataset: Annotated[
        list[str] | None, Option(help="authors (their factors), ml1m-cold or citeulike-a. Repeatable. Default: all.")
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="heater, dropoutnet, deepmusic or content-knn. Repeatable. Default: all.")
    ] = None,
    repair: Annotated[list[str] | None, Option(help="noise, scale, gen or balance. Repeatable. Default: all.")] = None,
    seed: Seed = 0,
) -> None:
    """The experiments of "Fairness among New Items" (Zhu et al., SIGIR 2021), beside the published figures."""
    from evenhand.experiments.reproductions.new_items import study
    from evenhand.io.output.atomic import atomic_folder, check_folder

    check_folder(out, ["report.html", "results.json"])
    chosen = {"datasets": columns(dataset), "models": columns(model), "repairs": columns(repair)}
    result = study.reproduce_new_items(data, seed=seed, **{name: some for name, some in chosen.items() if some})
    with atomic_folder(out) as staged:
        result.to_json(staged / "results.json")
        result.to_html(staged / "report.html")
    for name, findings in result.findings.items():
        print(f"{name}: {findings.about}\n")
        for title, rows in findings.tables.items():
            compared = any(row.published for row in rows)
            print(title + " (published figures in brackets)" * compared)
            header = ["model", "repair", f"ndcg@{findings.k}", "mdg_min10", "mdg_min20", "mdg_max10"]
            show_table(header, (_cells(row, compared) for row in rows), text_columns=2)
            print()
    print(f"Wrote {out / 'report.html'} and {out / 'results.json'}.")


def _cells(row: Row, compared: bool) -> list[str]:
    figures = (
        number(value) + (f" ({number(row.published[name])})" if row.published else " (   -  )" * compared)
        for name, value in row.metrics.items()
    )
    return [row.base, row.repair or "none", *figures]
