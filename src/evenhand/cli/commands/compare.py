"""`compare`: several methods on one protocol."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files
from evenhand.cli.settings import by_method, method_with
from evenhand.cli.show import number, show_table
from evenhand.errors import InputError
from evenhand.io.sources import SideTables
from evenhand.registry import MODELS, REPAIRS

if TYPE_CHECKING:
    from evenhand.evaluation.intervals import Estimate
    from evenhand.experiments.comparison.result import Comparison


@reads_files
def compare(
    files: Files,
    tables: SideTables,
    interactions: options.LogOrSplit,
    out: options.OutFolder,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            "--models",
            metavar="NAME",
            help="Methods or, with a split, stored models. Losses are against the first.",
        ),
    ] = None,
    repairs: Annotated[
        list[str] | None,
        Option("--repair", "--repairs", metavar="NAME", help="Repairs, or none. Default: all that suit the split."),
    ] = None,
    max_loss: Annotated[float, Option(parser=options.share, metavar="SHARE", help="The NDCG that may be lost.")] = 0.03,
    metric: Annotated[
        str | None, Option(help="What decides the best. Default: gini; rsp with --item-group; mdg_min10 for new items.")
    ] = None,
    strengths: Annotated[str | None, Option(help="Of the trade-off curves, with commas; or none.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds. Each splits a log anew.")] = 3,
    seed: Annotated[int, Option(min=0, help="The first seed.")] = 0,
    settings: options.MethodSettings = None,
    by: options.By = None,
    test_from: options.TestFrom = None,
    k: options.K = 10,
    mdg_depth: options.MdgDepth = None,
    content: options.Content = None,
    repeats: options.Repeats = None,
) -> None:
    """Find the fairest model and repair within a budget. Run it again to go on after an interruption.

    --model and --repair are repeatable, and take commas.
    """
    from evenhand.experiments.comparison.compare import STRENGTHS

    model_names, repair_names = options.columns(models), options.columns(repairs)
    own = by_method(settings, [*(model_names or ()), *(repair_names or ())])

    def built(name: str, among: dict[str, str]) -> Any:
        return method_with(name, among, own[name.lower()]) if own[name.lower()] else name

    result = eh.compare(
        files(interactions),
        models=[built(name, MODELS) for name in model_names or ()],
        repairs=repair_names and [built(name, REPAIRS) for name in repair_names if name != "none"],
        max_loss=max_loss,
        metric=metric,
        strengths=STRENGTHS if strengths is None else _numbers(strengths),
        seeds=range(seed, seed + seeds),
        by=by,
        test_from=test_from,
        k=k,
        mdg_depth=mdg_depth,
        content=options.columns(content),
        repeats=repeats,
        out=out,
        **tables,
    )
    _show(result)
    print(f"Open {out / 'report.html'}; every figure is in {out / 'compare.json'}.")


def _numbers(text: str) -> list[float]:
    try:
        return [] if text == "none" else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--strengths takes numbers with commas, such as 0.25,0.5,1, not {text!r}.") from None


def _figure(found: Estimate | None, form: str) -> str:
    if found is None or found.value is None:
        return "n/a"
    if found.low is None or found.high is None:
        return f"{found.value:{form}}"
    return f"{found.value:{form}} ±{max(found.high - found.value, found.value - found.low):{form}}"


def _show(result: Comparison) -> None:
    forms = {"ndcg": ".4f", "loss": ".1%", **dict.fromkeys(result.headline_metrics[:3], ".3f")}
    forms |= {name: ".4f" for name in forms if name.startswith("mdg")}
    rows = (
        (
            entry.name,
            result.status(entry),
            "" if entry.strength is None else f"{entry.strength:.2f}",
            number(entry.validation.get(result.metric)),
            *(_figure(entry.test.get(name), form) for name, form in forms.items()),
        )
        for entry in result.ranking
    )
    show_table(
        ["method", "on validation data", "strength", result.metric, *(f"test {name}" for name in forms)], rows, 2
    )
    best = "none" if result.best is None else result.best.name
    print(f"\nBest {result.metric} within a loss of {result.max_loss:.1%} against {result.reference}: {best}.")
