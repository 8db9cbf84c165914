"""What `balance` reaches, whether it keeps its budget, and what it costs to fit.

python -m benchmarks.balance JOB

Jobs: catalogue | new-items | other-requests | budget [SPLITS] | new-item-budget [SPLITS] | sellers | speed | scale
"""

import logging
import sys

import numpy as np
import polars as pl

import evenhand as eh
from benchmarks.harness import DATA, implicit_top_k, peak_gb, print_table, side_by_side, timed, yardstick
from evenhand.experiments.setup import EvaluationSetup
from evenhand.repairs.context import RepairContext

BUDGET = 0.03


def curve(fitted, context, strengths):
    """The model at each strength, with the settings that `fitted` chose on validation data."""
    method = fitted.recipe.build()
    prepare = method.prepare(context)
    return ((strength, method.apply(context, strength, result=prepare(strength))) for strength in strengths)


def catalogue(*names):
    rows = []
    for name in names or ("ml-100k", "ml-1m", "amazon-grocery", "gowalla"):
        parts, base = yardstick(name)
        setup, fitted = EvaluationSetup(parts), eh.Balance().fit(base, parts.valid)
        light = pl.DataFrame(
            {"user": base.data.users.labels, "light": base.data.user_counts <= np.median(base.data.user_counts)}
        )

        def measured(model, setup=setup, light=light):
            lists = setup.lists(model)
            halves = EvaluationSetup(setup.split, {"users": light, "user_group": "light"}).audit(
                lists, references=False
            )
            audit = setup.audit(lists, references=False)
            return audit, next(group.metrics["ndcg"].value for group in halves.user_groups if group.name == "true")

        before, furthest = measured(base), None
        for strength, model in curve(fitted, RepairContext(base), fitted.repair.strength * 1.05 ** np.arange(1, 30)):
            if (after := measured(model))[0]["ndcg"] < (1 - BUDGET) * before[0]["ndcg"]:
                break
            furthest = f"read off the curve ({strength:.2f})", after
        chosen = f"default budget ({fitted.repair.strength:.2f})", measured(fitted)
        for label, (audit, of_light) in filter(None, [("base", before), chosen, furthest]):
            changes = f"{audit['ndcg'] / before[0]['ndcg'] - 1:+.1%}", f"{of_light / before[1] - 1:+.1%}"
            rows.append([name, label, *changes, *(f"{audit[m]:.3f}" for m in ("gini", "reo", "coverage", "ugf_ndcg"))])
    print_table(["Set", "Strength", "NDCG@10", "Lighter half of users", "Gini", "REO", "Coverage", "NDCG gap"], rows)


def new_items():
    folder, rows = DATA / "ml1m-cold", []
    parts = eh.Split.read(folder)
    deep, shallow = EvaluationSetup(parts, k=30, mdg_depth=100), EvaluationSetup(parts, k=30, mdg_depth=30)
    for name in ("heater", "dropoutnet", "deepmusic"):
        factors = {f"{side}_factors": folder / name / f"{side}_factors.parquet" for side in ("user", "item")}
        base = eh.import_model(train=parts.train, **factors)
        fitted = eh.Balance().fit(base, parts.valid, pool=deep.pool, k=30, mdg_depth=100)
        models = {"base": base, f"default budget ({fitted.repair.strength:.2f})": fitted}
        gen = eh.Gen().fit(base, parts.valid, pool=deep.pool, k=30, mdg_depth=100).repair.curve[-1]
        like_gen = eh.Balance(max_loss=gen.bound).fit(base, parts.valid, pool=deep.pool, k=30, mdg_depth=100)
        models[f"within Gen's cost ({like_gen.repair.strength:.2f})"] = like_gen
        for label, model in models.items():
            at_100, at_30 = (setup.audit(deep.lists(model), references=False) for setup in (deep, shallow))
            values = at_100["ndcg"], at_100["mdg_min10"], at_100["mdg_min20"], at_30["mdg_min20"]
            rows.append([name, label, *(f"{value:.4f}" for value in values)])
    print_table(["Base", "Strength", "NDCG@30", "MDG-min10%", "MDG-min20%", "MDG-min20% at depth 30"], rows)


def other_requests(*names):
    rows = []
    for name in names or ("ml-100k", "ml-1m", "amazon-grocery"):
        parts, base = yardstick(name)
        fair, items = eh.Balance().fit(base, parts.valid), base.data.items.labels

        def loss_and_gini(k, pool=None, parts=parts, models=(base, fair)):
            before, after = (
                eh.audit(
                    model.recommend(k=k, exclude=parts.valid, pool=pool),
                    train=parts.train,
                    test=parts.test,
                    k=k,
                    pool=pool,
                    intervals=False,
                    references=False,
                )
                for model in models
            )
            return 1 - after["ndcg"] / before["ndcg"], before["gini"], after["gini"]

        pools = np.mean([loss_and_gini(10, items.sample(fraction=0.1, seed=seed)) for seed in range(10, 20)], axis=0)
        figures = loss_and_gini(50), loss_and_gini(100), pools
        rows.append([name, *(f"{loss:+.1%}, {before:.3f} to {after:.3f}" for loss, before, after in figures)])
    print_table(["Loss, Gini", "k = 50", "k = 100", "A tenth of the items, mean of ten pools"], rows)


def budget(splits="20", *names):
    rows = []
    for name in names or ("ml-100k", "ml-1m", "amazon-grocery"):
        log = eh.Split.read(DATA / "yardstick" / name).log.positives
        runs, als = [], eh.ALS()
        for seed in range(1, 1 + int(splits)):
            setup = EvaluationSetup(eh.split(log, "random", seed=seed))
            base = als.fit(setup.split.train, setup.split.valid)
            als = base.recipe.build()  # Searched on the first split alone, to save time.
            fair = eh.Balance(max_loss=BUDGET, seed=seed).fit(base, setup.split.valid)
            before, after = (setup.audit(setup.lists(model), references=False) for model in (base, fair))
            worst = int(np.argmin([group.metrics["ndcg"].value for group in before.user_groups]))
            of_worst = [audit.user_groups[worst].metrics["ndcg"].value for audit in (before, after)]
            evenness = (1 - after["gini"]) / (1 - before["gini"])
            changes = (after[metric] - before[metric] for metric in ("reo", "ugf_ndcg"))
            runs.append([1 - after["ndcg"] / before["ndcg"], 1 - of_worst[1] / of_worst[0], evenness, *changes])
            print(name, seed, f"{fair.repair.strength:.3f}", *np.round(runs[-1], 4), file=sys.stderr)
        loss, worst_loss, evenness, reo, gap = np.array(runs).T
        held = (f"{(losses <= BUDGET).sum()} of {splits}" for losses in (loss, worst_loss))
        doubled = f"{np.median(evenness):.2f} (least {evenness.min():.2f})"
        rows.append([name, *held, f"{np.median(loss):.1%}", doubled, f"{(reo < 0).sum()}", f"{np.median(gap):+.4f}"])
    headers = ["Within 3%", "Worst-served group within 3%", "Median loss", "1 − Gini, times", "REO fell", "NDCG gap"]
    print_table(["Set", *headers], rows)


def new_item_sets():
    """Each set's log, its items, and some choices of content."""
    citeulike, movies, beauty = DATA / "citeulike-a", DATA / "ml1m-cold", DATA / "amazon-beauty"
    tagged = pl.read_parquet(citeulike / "item_tags.parquet").group_by("item").agg(pl.col("tag").cast(pl.String))
    tagged = tagged.sort("item").with_columns(five_tags=pl.col("tag").list.sort().list.head(5))
    return {
        "ml1m-cold": (
            eh.Split.read(movies).log.positives,
            pl.read_parquet(movies / "items.parquet").join(pl.read_parquet(movies / "plots.parquet"), "item", "left"),
            [["genres"], ["genres", "plot"], ["title", "genres", "plot"]],
        ),
        "citeulike-a": (
            pl.read_parquet(citeulike / "interactions.parquet").join(tagged, on="item", how="semi"),
            tagged,
            [["tag"], ["five_tags"]],
        ),
        "amazon-beauty": (
            pl.read_parquet(beauty / "interactions.parquet"),
            pl.read_parquet(beauty / "items.parquet"),
            [["attributes"], ["brand_inferred"]],
        ),
    }


def new_item_budget(splits="20", *names):
    """The re-splits take the choices of content in turn."""
    rows = []
    for name, (log, items, contents) in new_item_sets().items():
        runs = []
        for seed in range(1, 1 + int(splits)) if name in names or not names else ():
            content = contents[seed % len(contents)]
            setup = EvaluationSetup(eh.split(log, "new-items", seed=seed), {"items": items}, content, 30, 30)
            base = eh.DeepMusic(hidden=0, factors=64).learn(setup.dataset(), None)
            fair = eh.Balance(max_loss=BUDGET).learn(*setup.validations([base])[0])
            before, after = (setup.audit(setup.lists(model), references=False) for model in (base, fair))
            runs.append([1 - after["ndcg"] / before["ndcg"], before["mdg_min20"], after["mdg_min20"]])
            runs[-1] += [(audit.items["mdg"].drop_nulls() == 0).mean() for audit in (before, after)]
            print(name, seed, content, f"{fair.repair.strength:.3f}", *np.round(runs[-1], 4), file=sys.stderr)
        if runs:
            loss, mdg_before, mdg_after, *unserved = np.array(runs).T
            held, mdg = f"{(loss <= BUDGET).sum()} of {splits}", f"{mdg_before.mean():.4f} to {mdg_after.mean():.4f}"
            rows.append([name, held, f"{np.median(loss):.1%}", f"{loss.max():.1%}", mdg])
            rows[-1].append(" to ".join(f"{shares.mean():.1%}" for shares in unserved))
    print_table(["Set", "Within 3%", "Median loss", "Largest", "MDG-min20% at depth 30", "Reach nobody"], rows)


def sellers():
    folder = DATA / "amazon-beauty"
    setup = EvaluationSetup.read(
        folder / "interactions.parquet", tables={"items": folder / "items.parquet", "item_group": "brand_inferred"}
    )
    base = setup.trained(eh.ALS())[-1]
    rows, before = [], setup.audit(setup.lists(base), references=False)
    for settings in ({"strength": 0}, {"min_group_slots": 10}, {"min_group_share": 0.3}, {"max_head_share": 0.4}, {}):
        fair = eh.Balance(**settings).fit(base, setup.split.valid)
        audit = setup.audit(setup.lists(fair), references=False)
        slots, items = (np.array([group.facts[fact] for group in audit.item_groups]) for fact in ("slots", "items"))
        least_share = (slots / items).min() * audit.counts["items"] / audit.counts["slots"]
        change = f"{audit['ndcg'] / before['ndcg'] - 1:+.1%}"
        rows.append(
            [settings or "default", change, slots.min(), f"{least_share:.2f}", audit["head_share"], audit["gini"]]
        )
    print_table(
        ["Settings", "NDCG@10", "Fewest slots of a brand", "Least share of an even part", "Head share", "Gini"], rows
    )


def speed():
    parts, base = yardstick("gowalla")
    fair = eh.Balance().fit(base, parts.valid)
    timings = side_by_side(
        {
            "implicit, all users, plain factors": implicit_top_k(base),
            "balance, fit with the budget search": lambda: eh.Balance().fit(base, parts.valid),
            "evenhand, all users, repaired": fair.recommend,
        },
        rounds=1,
    )
    unit = next(iter(timings.values())).seconds
    print_table(
        ["Job", "Seconds", "Passes of implicit"], [[job, t.seconds, t.seconds / unit] for job, t in timings.items()]
    )


def scale():
    parts = eh.split(eh.marketplace(1_000_000, 100_000, 12_000_000).interactions, "random")
    base = eh.ALS(factors=32, iterations=3).fit(parts.train)
    fit = timed(lambda: eh.Balance().fit(base, parts.valid))
    first, *_ = fit.result.repair.curve
    chosen = next(trial for trial in fit.result.repair.curve if trial.strength == fit.result.repair.strength)
    ginis = f"{first.metrics['gini']:.3f} to {chosen.metrics['gini']:.3f}"
    print_table(
        ["Model", "Seconds to fit", "Peak GB, training included", "Gini"], [[base, fit.seconds, peak_gb(), ginis]]
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    jobs = {
        job.__name__.replace("_", "-"): job
        for job in (catalogue, new_items, other_requests, budget, new_item_budget, sellers, speed, scale)
    }
    if sys.argv[1:2] and sys.argv[1] in jobs:
        jobs[sys.argv[1]](*sys.argv[2:])
    else:
        raise SystemExit(__doc__)
