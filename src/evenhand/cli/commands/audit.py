"""`audit`: grade lists from any system."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files, writing
from evenhand.cli.show import gate, show_audit
from evenhand.io.sources import SideTables


@reads_files
def audit(
    files: Files,
    tables: SideTables,
    lists: Annotated[Path, Argument(metavar="LISTS", help="A table of user, item, and rank or score.")],
    train: Annotated[list[Path], Option(help="The interactions that the model was trained on. Repeatable.")],
    test: Annotated[Path, Option(help="The held-out interactions.")],
    exclude: options.Exclude = None,
    pool: options.Pool = None,
    candidates: options.Candidates = None,
    k: options.K = 10,
    mdg_depth: options.MdgDepth = None,
    repeats: options.Repeats = None,
    json: options.Json = None,
    html: options.Html = None,
    require: options.Require = None,
) -> None:
    """Measure lists' accuracy and fairness, with 95% intervals."""
    with writing(json, html):
        result = eh.audit(
            files(lists),
            train=files.each(train),
            test=files(test),
            k=k,
            exclude=files.each(exclude),
            pool=files(pool),
            candidates=files(candidates),
            mdg_depth=mdg_depth,
            repeats=repeats,
            require=require or [],
            **tables,
        )
        if html is not None:
            result.to_html(html)
        if json is not None:
            result.to_json(json)
        show_audit(result)
        gate(result)
