"""The feedback loop: new items arrive, users click on their lists, and the clicks become training data."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evenhand import registry
from evenhand.data.dataset import Dataset
from evenhand.data.synthetic import Marketplace, marketplace
from evenhand.errors import InputError
from evenhand.experiments.simulation.loop import play
from evenhand.experiments.simulation.result import OUTPUTS, TERMS, Simulation
from evenhand.experiments.simulation.row import Row
from evenhand.experiments.simulation.world import Conditions, World, with_wishes
from evenhand.io.command_line import command_line
from evenhand.io.output.atomic import check_folder
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.logs import read_log
from evenhand.io.sources import GroupColumns, Source, table_name, table_names
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.repairs.repair import Repair

DEFAULT_POLICIES = ("als", "als+balance")
type Policy = str | Trainer | tuple[str | Trainer, str | Repair | None]
"""`"als"`, `"als+balance"`, or a model's method and a repair's with their settings."""


def simulate(
    interactions: Source | Marketplace | None = None,
    policies: str | Sequence[Policy] | Mapping[str, Policy] = DEFAULT_POLICIES,
    *,
    shelf_model: str | Trainer | None = None,
    max_loss: float | None = None,
    strength: float | None = None,
    users: Source | None = None,
    items: Source | None = None,
    user_group: GroupColumns = None,
    item_group: GroupColumns = None,
    content: Sequence[str] | None = None,
    min_rating: float | None = None,
    out: str | os.PathLike[str] | None = None,
    **conditions: Any,
) -> Simulation:
    """Play out the feedback loop: each round brings new items, lists, clicks and retraining.

    Each round a user gets a main list, and a shelf of that round's arrivals. Every policy meets the same worlds.

    Args:
        interactions: A log, whose pairs are what users want. By default a synthetic marketplace.
        policies: Each is `MODEL` or `MODEL+REPAIR`, or a pair of methods. A mapping names them.
        shelf_model: Ranks the shelf. By default `content-knn`, or `random` without an items table.
        max_loss: The budget of each repair, which works on the main list and the shelf.
        strength: In place of a budget.
        users, items, user_group, item_group: See `SideTables`.
        content: The columns of `items` that content models read.
        min_rating: A lower rating is not wanted.
        out: A folder to save the result in.
        **conditions: `rounds=20, seeds=3, seed=0, k=10, shelf=3, new_share=0.3, history=0.2, position_bias=0.5,
            repeats=False`; see `Conditions`.

    Returns:
        The `Simulation`.

    Example:
        >>> eh.simulate(market, "popular", rounds=2, seeds=1).policies
        ['popular']
    """
    given = Conditions(**conditions)
    if out is not None:
        check_folder(out, OUTPUTS)
    methods = _methods(policies, max_loss, strength)
    shelf_trainer = None if shelf_model is None else _method(shelf_model, registry.MODELS, Trainer)
    source = marketplace(seed=given.seed) if interactions is None else interactions
    settings = {"data": "Synthetic marketplace" if isinstance(source, Marketplace) else table_name(source)}
    settings |= table_names(users=users, items=items)
    if isinstance(source, Marketplace):
        if users is not None or items is not None or min_rating is not None:
            raise InputError("`users`, `items` and `min_rating` describe a log. Give one, or leave them out.")
        log, users, items, content = (
            source.interactions.select("user", "item"),
            source.users,
            source.items,
            content or ["category", "tags"],
        )
    else:
        log = read_log(source, EventRule.of(source, min_rating=min_rating)).positives.select("user", "item")
    data = Dataset.read(log, users=users, items=items, user_group=user_group, item_group=item_group, content=content)
    if not (given.shelf and given.new_share):
        shelf_trainer = None
    elif shelf_trainer is None:
        if data.item_table is None:
            logging.getLogger("evenhand").warning("Without `items` new items have no content; the shelf is random.")
        shelf_trainer = _method("random" if data.item_table is None else "content-knn", registry.MODELS, Trainer)

    rounds, cohorts, chosen = [], [], []
    for seed in track(range(given.seed, given.seed + given.seeds), "Simulating"):
        world = World.of(with_wishes(data, source, seed) if isinstance(source, Marketplace) else data, given, seed)
        tuned: dict[str, Trainer] = {}  # Policies that share a model share the search for its settings.
        for name, (trainer, repair) in methods.items():
            repair = repair and repair.with_settings(seed=seed)
            main = Row(world, tuned.get(repr(trainer)) or trainer.with_settings(seed=seed), repair, given.k)
            shelf = shelf_trainer and Row(world, shelf_trainer.with_settings(seed=seed), repair, given.shelf)
            for n, played in enumerate(track(play(world, main, shelf), name, given.rounds), 1):
                keys = {"policy": name, "seed": seed, "round": n}
                rounds.append(keys | played.metrics)
                cohorts.append(pl.DataFrame([keys]).join(played.cohorts, how="cross", maintain_order="right"))
            tuned[repr(trainer)] = main.trainer
            chosen.append({"policy": name, "seed": seed, "main": main.chosen, "shelf": shelf and shelf.chosen})

    described = {
        "min_rating": min_rating,
        "user_group": data.user_group,
        "item_group": data.item_group,
        "content": data.content,
    }
    asked = {
        "policy": [trainer.name + (f"+{repair.name}" if repair else "") for trainer, repair in methods.values()],
        "set": {
            name: value
            for one in filter(
                None, (*(one for pair in _methods(policies, None, None).values() for one in pair), shelf_trainer)
            )
            for name, value in one.given(f"{one.name}.").items()
        },
        "shelf_model": shelf_trainer and shelf_trainer.name,
        "max_loss": max_loss,
        "strength": strength,
    }
    if not isinstance(source, Marketplace):
        asked |= {"users": users, "items": items, "content": content, "min_rating": min_rating}
    groups, log_file = (
        {"user_group": user_group, "item_group": item_group},
        None if isinstance(source, Marketplace) else source,
    )
    settings["command"] = command_line("simulate", log_file, **asked, **groups, **conditions, out="out")
    result = Simulation(
        pl.DataFrame(rounds, schema_overrides=dict.fromkeys(TERMS, pl.Float64)),
        pl.concat(cohorts),
        {**settings, **described, **given.model_dump(), "shape": data.shape, "chosen": chosen},
    )
    if out is not None:
        result.save(out)
    return result


def parts_of(policy: str) -> tuple[str, str | None]:
    """The model and the repair of `MODEL[+REPAIR]`."""
    model, _, repair = (part.strip() for part in policy.partition("+"))
    if model.lower() in registry.REPAIRS:
        raise InputError(f"{model} is a repair, and a policy starts with a model: write it like als+{model}.")
    return model, repair or None


def _methods(
    policies: str | Sequence[Policy] | Mapping[str, Policy], max_loss: float | None, strength: float | None
) -> dict[str, tuple[Trainer, Repair | None]]:
    listed = [policies] if isinstance(policies, str) else policies
    methods = {}
    for name, policy in listed.items() if isinstance(listed, Mapping) else ((None, policy) for policy in listed):
        model, fix = (
            parts_of(policy) if isinstance(policy, str) else policy if isinstance(policy, tuple) else (policy, None)
        )
        trainer = _method(model, registry.MODELS, Trainer)
        repair = None if fix is None else _method(fix, registry.REPAIRS, Repair)
        if repair is not None and (max_loss is not None or strength is not None):
            repair = repair.with_settings(max_loss=max_loss, strength=strength)
        name = name or trainer.name + (f"+{repair.name}" if repair else "")
        if name in methods:
            raise InputError(f"The policy {name} is given twice. In Python, a mapping gives each its own name.")
        methods[name] = trainer, repair
    if not methods:
        raise InputError("Give at least one policy, such as 'als' or 'als+balance'.")
    return methods


def _method(given: object, among: dict[str, str], kind: type) -> Any:
    method = registry.method_class(given, among)() if isinstance(given, str) else given
    if not isinstance(method, kind):
        raise InputError(
            f"A policy is trained again each round, so it takes methods, such as ('als', Balance()), not {given!r}."
        )
    return method
