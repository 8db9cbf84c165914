"""The page of a simulation."""

from typing import Any

import numpy as np
import polars as pl
from markupsafe import Markup

from evenhand.experiments.simulation.result import TERMS, Simulation, over_seeds
from evenhand.report.charts import PALETTE, Axis, Series, plot
from evenhand.report.markup import number
from evenhand.report.page import Block, Card, Cell, Section, Tone, cards, cell, command, facts, page, table
from evenhand.report.sections.method import method_facts

_SHARES = ("coverage", "head_share", "new_reach", "new_reach_min20", "new_unclicked", "reach", "shown")
_ON_CARDS = ("total_clicks", "gini", "reo", "new_reach", "new_reach_min20")
_VERDICTS = {"good": "better", "bad": "worse", "quiet": "unclear"}
_ROUND = Axis("Round", low=1, whole=True)


def simulation_page(result: Simulation) -> str:
    settings = result.settings
    users, items = settings["shape"]
    seeds = f"{settings['seeds']} seed{'s' * (settings['seeds'] > 1)}"
    bands = "Bands are 95% intervals over the seeds." if settings["seeds"] > 1 else "One seed gives no intervals."
    sections = [
        Section("Round by round", [bands, *_over_rounds(result, "clicks", "gini", "reo", "log_gini")]),
        Section("The fate of new items", _new_items(result) if len(result.cohorts) else []),
        Section("The last round", [_last_round(result)]),
        Section("What is assumed", _assumptions(settings)),
        Section("How to repeat it", _provenance(settings)),
    ]
    return page(
        "The feedback loop" + ("" if settings["data"] == "a table" else f": {settings['data']}"),
        sections,
        subtitle=f"{settings['rounds']} simulated rounds · {seeds} · {users:,} users · {items:,} items",
        summary=[cards([*_winner(result), *(_card(result, policy) for policy in result.policies)])],
    )


def _tones(result: Simulation, policy: str) -> dict[str, Tone]:
    """Against the first policy."""
    tones: dict[str, Tone] = {}
    for name, change in result.final(policy, against=result.policies[0]).items():
        rose = (change.value or 0) > 0
        real: Tone = "good" if rose == (TERMS[name].better == "higher") else "bad"
        tones[name] = real if change.excludes_zero else "quiet"
    return tones


def _winner(result: Simulation) -> list[Card]:
    winner, first = result.winner, result.policies[0]
    if len(result.policies) < 2:
        return []
    text = f"The most even lists (lowest Gini) among the policies that keep 97% of the clicks of {first}."
    is_clear = all(
        result.final(winner, against=other)["gini"].excludes_zero for other in result.policies if other != winner
    )
    certainty = "Its Gini differs from each other's by more than chance." if is_clear else "Its lead could be chance."
    return [Card("Best policy", winner, text, "good" if is_clear else "plain", certainty=certainty)]


def _card(result: Simulation, policy: str) -> Card:
    first, final, tones = result.policies[0], result.final(policy), _tones(result, policy)
    shown = [name for name in _ON_CARDS if final[name].value is not None]
    verdicts = {name: f", {_VERDICTS[tones[name]]}" * (policy != first) for name in shown}
    figures = [(TERMS[n].title, number(final[n].value, percent=n in _SHARES) + verdicts[n]) for n in shown]
    clicks, theirs = final["total_clicks"].value or 0.0, result.final(first)["total_clicks"].value
    off = result.unrepaired_rounds.get(policy, 0)
    text = f"Its repair was off (strength 0) in {off:.0%} of the main lists: no strength fitted." * bool(off)
    if off == 1:
        return Card(
            policy, "Not tested: its repair was off", "The strength of every main list was 0.", "quiet", figures
        )
    if policy == first or not theirs:
        return Card(policy, f"{number(clicks)} clicks for each user", text, "plain", figures, "After the last round.")
    change = clicks / theirs - 1
    headline = f"{number(abs(change), percent=True)} {'more' if change > 0 else 'fewer'} clicks"
    certainty = f"Against {first}. Better or worse only where the paired 95% interval excludes zero."
    if result.settings["seeds"] == 1:
        headline, certainty = f"{headline} in one seed", f"Against {first}. One seed cannot tell that from chance."
    elif tones["total_clicks"] == "quiet":
        headline = "No clear change in clicks"
    return Card(
        policy,
        headline,
        text,
        "plain" if tones["total_clicks"] == "quiet" else tones["total_clicks"],
        figures,
        certainty,
    )


def _lines(rows: pl.DataFrame, across: str, metric: str) -> list[Series]:
    """A line for each policy, from a row for each policy, seed and value of `across`."""
    lines = []
    bounds = 0.0, TERMS[metric].highest if metric in TERMS else 1.0 if metric in _SHARES else np.inf
    for (policy,), theirs in rows.group_by("policy", maintain_order=True):
        steps = theirs.group_by(across).agg(metric).sort(across)
        found = [over_seeds(values, bounds) for values in steps[metric].to_list()]
        y, low, high = ([getattr(one, part) for one in found] for part in ("value", "low", "high"))
        lines.append(Series(str(policy), steps[across].to_numpy(), y, low, high, "line" if len(y) > 1 else "points"))
    return lines


def _over_rounds(result: Simulation, *metrics: str) -> list[Markup]:
    return [
        plot(
            TERMS[metric].title,
            _lines(result.rounds, "round", metric),
            _ROUND,
            Axis(f"{str(TERMS[metric].better).title()} is better", percent=metric in _SHARES),
            caption=TERMS[metric].meaning,
        )
        for metric in metrics
        if result.rounds[metric].count()
    ]


def _new_items(result: Simulation) -> list[Block]:
    rows = result.cohorts.with_columns(age=pl.col("round") - pl.col("cohort"))
    by_age = rows.group_by("policy", "seed", "age", maintain_order=True).agg(pl.col("slots", "shown").mean())
    # The shelf gives a cohort the same slots under every policy, and so many that the later rounds would look flat.
    off_shelf = by_age.filter(pl.col("age") > 0) if result.settings["shelf"] and by_age["age"].max() else by_age
    age = Axis("Rounds since it arrived", low=0, whole=True)
    blocks: list[Block] = [
        "A cohort is the items that arrive in one round. An item's audience is the users who want it, and its reach is "
        "the share of them that have clicked it.",
        *_over_rounds(result, "new_reach", "new_reach_min20"),
        plot(
            "Slots as an item ages",
            _lines(off_shelf, "age", "slots"),
            age,
            Axis("Slots for an item in a round", low=0),
            caption="The mean over the cohorts that reached each age, once they have left any shelf.",
        ),
        plot(
            "New items that anyone is shown",
            _lines(by_age, "age", "shown"),
            age,
            Axis("Share of a cohort", 0, 1, percent=True),
            caption="An item that is shown to nobody gets no click, and so no evidence in its favour.",
        ),
    ]
    means = rows.group_by("policy", "cohort", "round").agg(pl.col("reach").mean()).sort("cohort", "round")
    reach = Axis("Reach", 0, float(np.nan_to_num(means["reach"].to_numpy()).max()) or None, percent=True)
    every = -(-result.settings["rounds"] // 40)
    for n, policy in enumerate(result.policies):
        theirs = means.filter((pl.col("cohort") - 1) % every == 0, policy=policy).partition_by("cohort")
        colour = PALETTE[n % len(PALETTE)]
        lines = [
            Series("", one["round"].to_numpy(), one["reach"].to_numpy(), colour=colour, dashed=False) for one in theirs
        ]
        caption = "A line for each cohort, from the round it arrives; the mean over seeds. A flat line wins nobody new."
        blocks.append(plot(f"Each cohort under {policy}", lines, _ROUND, reach, caption=caption))
    return blocks


def _last_round(result: Simulation) -> Markup:
    first, *others = result.policies
    columns = [[cell(found, percent=name in _SHARES) for name, found in result.final(first).items()]]
    for policy in others:
        tones = _tones(result, policy)
        shown = {name: cell(found, percent=name in _SHARES) for name, found in result.final(policy).items()}
        columns.append([Cell(f"{one.text}, {_VERDICTS[tones[n]]}", one.detail, tones[n]) for n, one in shown.items()])
    names = [Cell(about.title, about.meaning, strong=True) for about in TERMS.values()]
    caption = f"Means over seeds, with 95% intervals. Better and worse are against {first}, paired by seed."
    titles = [name + ", the best" * (name == result.winner and bool(others)) for name in result.policies]
    return table(["Metric", *titles], zip(names, *columns, strict=True), caption=caption)


def _assumptions(settings: dict[str, Any]) -> list[Block]:
    shelf = f", and a shelf of {settings['shelf']} from that round's arrivals" * bool(settings["chosen"][0]["shelf"])
    again = "may be shown again" if settings["repeats"] else "is never shown to that user again"
    assumed = {
        "Wants": "Fixed and hidden: a user wants the items paired with them in the log, or in a draw from the "
        f"generator's preferences, and no others. The policy starts with {settings['history']:.0%} of those pairs.",
        "Arrivals": f"A random {settings['new_share']:.0%} of the items arrive in equal cohorts, without interactions.",
        "Lists": f"Every user comes every round, and gets a list of {settings['k']}{shelf}.",
        "Looking": f"A user looks at rank r of a row with chance r to the power −{settings['position_bias']:g}, "
        "whatever the other slots hold.",
        "Clicks": f"A user clicks what they look at and want, and finds nothing unaided. What they pass over {again}.",
        "Training": "Each round, from scratch, on the start and all clicks. A model's settings are chosen once, and a "
        "repair's strength in each round, on held-out pairs.",
    }
    return [facts(assumed)]


def _provenance(settings: dict[str, Any]) -> list[Block]:
    given = {
        name: ", ".join(value) if name == "content" else str(value)
        for name, value in settings.items()
        if value is not None and name not in ("chosen", "shape", "command")
    }
    blocks: list[Block] = [command(settings["command"]), facts(given, title="Conditions")]
    for chosen in settings["chosen"]:
        for row in ("main", "shelf"):
            if chosen["seed"] == settings["seed"] and chosen[row]:
                title, own = f"{chosen['policy']}, {row}", chosen[row]
                blocks.append(method_facts(title, own["model"]))
                if "repair" in own:
                    blocks.append(method_facts(title, own["repair"], {"strength": own["strengths"][-1]}))
    return ["The settings of the first seed; simulation.json has every seed's.", *blocks]
