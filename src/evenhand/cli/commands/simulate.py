"""`simulate`: the feedback loop."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files
from evenhand.cli.settings import by_method, method_with
from evenhand.cli.show import interval, number, show_table
from evenhand.io.sources import SideTables
from evenhand.registry import MODELS, REPAIRS


@reads_files
def simulate(
    files: Files,
    tables: SideTables,
    out: options.OutFolder,
    interactions: Annotated[
        Path | None, Argument(help="A log, whose pairs are what users want. Default: a synthetic marketplace.")
    ] = None,
    policies: Annotated[
        list[str] | None,
        Option("--policy", metavar="MODEL[+REPAIR]", help="Repeatable. Default: als and als+balance."),
    ] = None,
    shelf_model: Annotated[
        str | None, Option(help="Ranks each round's arrivals. Default: content-knn; without --items, random.")
    ] = None,
    settings: options.MethodSettings = None,
    max_loss: options.MaxLoss = None,
    strength: options.Strength = None,
    rounds: Annotated[int, Option(help="Rounds of arrivals, lists, clicks and training.")] = 20,
    seeds: Annotated[int, Option(help="Repeats, for the intervals.")] = 3,
    k: options.K = 10,
    shelf: Annotated[int, Option(help="Slots for the round's arrivals; 0 puts them in the main list.")] = 3,
    new_share: Annotated[float, Option(help="The share of the items that arrive during the rounds.")] = 0.3,
    history: Annotated[float, Option(help="The share of the first items' pairs that is known at the start.")] = 0.2,
    position_bias: Annotated[float, Option(help="A user looks at a slot with chance rank ** -this.")] = 0.5,
    repeats: Annotated[bool, Option("--repeats", help="Let an item that a user passed over come again.")] = False,
    content: options.Content = None,
    seed: options.Seed = 0,
) -> None:
    """Play out the feedback loop under several policies.

    Each round brings new items, lists, clicks and retraining.
    """
    from evenhand.experiments.simulation.simulate import DEFAULT_POLICIES, parts_of

    named = [parts_of(policy) for policy in policies or DEFAULT_POLICIES]
    assignments = by_method(settings, (name for parts in (*named, [shelf_model]) for name in parts if name))

    def method(name: str | None, among: dict[str, str]) -> Any:
        return None if name is None else method_with(name, among, assignments[name.lower()])

    result = eh.simulate(
        files(interactions),
        [(method(model, MODELS), method(repair, REPAIRS)) for model, repair in named],
        shelf_model=method(shelf_model, MODELS),
        max_loss=max_loss,
        strength=strength,
        content=options.columns(content),
        min_rating=files.options["min_rating"],
        out=out,
        rounds=rounds,
        seeds=seeds,
        seed=seed,
        k=k,
        shelf=shelf,
        new_share=new_share,
        history=history,
        position_bias=position_bias,
        repeats=repeats,
        **tables,
    )
    first, *others = result.policies
    columns = {first: {name: number(found.value) for name, found in result.final(first).items()}}
    for policy in others:
        columns[policy] = {name: number(found.value) for name, found in result.final(policy).items()}
        if seeds > 1:
            changes = result.final(policy, against=first)
            columns[f"{policy} less {first}, 95%"] = {name: interval(change, "+") for name, change in changes.items()}
    rows = ([name, *(column[name] for column in columns.values())] for name in columns[first])
    show_table([f"after round {rounds}", *columns], rows)
    print(f"\nThe most even lists within 3% of the clicks of {first}: {result.winner}.")
    for policy, share in result.unrepaired_rounds.items():
        if share:
            print(f"The repair of {policy} was off (strength 0) in {share:.0%} of the main lists.")
    print(f"Open {out / 'simulation.html'}.")
