"""New items: ties, the budget from one pool to the next, blend's chances, and trials that fade."""

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.data.splitting.held_out import HeldOut
from evenhand.ranking.adjusted import adjusted
from evenhand.repairs.context import RepairContext, RepairResult

CONTENT = ["category", "tags"]


def slots(model, items, **options):
    return int(model.recommend(**options)["item"].is_in(items).sum())


@pytest.fixture(scope="module")
def older(market, cold):
    return market.items.join(cold.train, on="item", how="semi")


@pytest.fixture(scope="module")
def blend(market, cold):
    return eh.Blend().fit(cold.train, items=market.items, content=CONTENT)


@pytest.mark.parametrize("method", [eh.ContentKNN(), eh.DeepMusic(hidden=0), eh.Blend()], ids=lambda m: m.name)
def test_items_with_the_same_content_share_the_first_place(method, cold, older):
    twins = pl.concat([older.head(1)] * 4).with_columns(item=pl.Series(range(9000, 9004), dtype=older["item"].dtype))
    model = method.fit(cold.train, items=pl.concat([older, twins]), content=CONTENT)
    firsts = model.recommend(k=1, pool=twins)["item"].value_counts()["count"]
    assert len(firsts) == 4
    assert firsts.max() < 0.6 * firsts.sum()


def test_a_loss_that_rests_on_a_few_items_gets_a_wide_margin(linear, cold, pool):
    context = RepairContext(linear, pool=linear.data.pool(pool))
    validation = eh.Balance().validation([(context, HeldOut.read(linear.data, cold.valid))])
    wanted_most = np.argmax(validation.last.known.shard.test.sum(axis=0))
    price = -100.0 * (np.arange(len(linear.data.items)) == wanted_most)
    trial = validation.trial(0.5, [RepairResult(adjusted(linear.scorer, price=price))])
    assert trial.bound > 2 * trial.loss > trial.loss + 4 * trial.error


def test_blend_ranks_a_pool_of_new_items_as_well_as_its_ridge_mapping(blend, market, cold, pool):
    ridge = eh.DeepMusic(hidden=0).fit(cold.train, items=market.items, content=CONTENT)
    ours, theirs, chance = (
        eh.audit(model.recommend(pool=pool), train=cold.train, test=cold.test, pool=pool, references=False)["ndcg"]
        for model in (blend, ridge, eh.Random().fit(cold.train, items=market.items))
    )
    assert ours > 0.97 * theirs > 1.5 * chance


def test_blend_lists_old_and_new_items_together_and_serves_them_after_storing(blend, cold, pool, tmp_path):
    blend.save(tmp_path / "model")
    assert eh.load(tmp_path / "model").recommend().equals(blend.recommend())
    assert 0 < slots(blend, pool["item"].implode()) < 0.5 * len(blend.recommend())
    history = cold.train.filter(user=cold.train["user"][0])["item"].to_list()
    assert len(blend.recommend("someone", history=history, pool=pool)) == 10


@pytest.mark.parametrize("method", [eh.DeepMusic(hidden=0), eh.Blend()], ids=lambda m: m.name)
def test_an_arrival_gets_a_trial_that_fades_with_its_non_clicks(method, market, cold, older, pool):
    arrivals = market.items.join(pool.head(6), on="item", how="semi")
    base = eh.update(method.fit(cold.train, items=older, content=CONTENT), items=arrivals)
    fair = eh.Balance(strength=0.3).fit(base)
    least = min(arrivals["item"], key=lambda item: slots(base, [item]))
    assert slots(fair, [least]) > slots(base, [least]) + 10

    # The same users are then barred from it in both models, so the difference is the evidence alone.
    shown = pl.DataFrame({"user": base.data.users.labels[:200]}).with_columns(item=least)
    later = eh.update(fair, interactions=shown.with_columns(click=False))
    assert later.data.item_uncertainty[later.data.items.code(least)] < 0.4
    assert slots(later, [least]) < 0.7 * slots(eh.update(fair, exclude=shown), [least], exclude=shown)
    assert slots(later, [least], users=shown) == 0


def test_fresh_validation_data_chooses_the_strength_again(base, parts):
    fair = eh.Balance(max_loss=0.1).fit(base, parts.valid)
    kept, again = eh.update(fair, interactions=parts.valid), eh.update(fair, interactions=parts.valid, valid=parts.test)
    assert kept.repair.curve == fair.repair.curve != again.repair.curve
    on_fresh_data = eh.audit(again.recommend(), train=[parts.train, parts.valid], test=parts.test)["ndcg"]
    chosen = next(trial for trial in again.repair.curve if trial.strength == again.repair.strength)
    assert chosen.metrics["ndcg"] == pytest.approx(on_fresh_data)


def test_an_update_can_train_again(base, parts):
    fresh = base.recipe.build().learn(eh.update(base, interactions=parts.valid).data, None)
    assert eh.update(base, interactions=parts.valid, retrain=True).recommend().equals(fresh.recommend())


@pytest.mark.system
def test_a_sentence_encoder_matches_texts_that_share_no_word(tmp_path, monkeypatch):
    titles = ["dog leash", "puppy food", "kennel for hounds", "electric guitar", "piano stool", "violin strings"]
    items = pl.DataFrame({"item": range(8), "title": [*titles, "canine toy", "saxophone reed"]})
    log = pl.DataFrame(
        [(u, 3 * (u % 2) + n) for u in range(40) for n in range(3) if n != u % 3], ["user", "item"], orient="row"
    )
    method = eh.Blend(encoder="sentence-transformers/all-MiniLM-L6-v2", kinds={"title": "text"})
    method.fit(log, items=items).save(tmp_path / "model")
    monkeypatch.setattr("evenhand.data.content.sentences._encoded", None)  # Serving needs no encoder.
    assert eh.load(tmp_path / "model").recommend([0, 1], k=1, pool=[6, 7])["item"].to_list() == [6, 7]
    monkeypatch.undo()
    with pytest.raises(eh.InputError, match="no folder or hub model"):
        method.with_settings(encoder=str(tmp_path)).fit(log, items=items)
