import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenhand as eh
from evenhand.evaluation.glossary import term
from evenhand.report import audit_page, run_page


def pairs(rows):
    return pl.DataFrame(rows, {"user": pl.Int64, "item": pl.Int64}, orient="row")


def test_a_runs_page_has_every_part(read, repaired):
    page = read(run_page(repaired))
    for title in ("The long tail", "Each group's share", "Gini against accuracy", "chosen", "Optimal", "By seller"):
        assert title in page.pieces
    shown = (name for name in repaired.base.metrics if not name.endswith("_max") and name != "cold_ndcg")
    assert all(term(name).meaning in page.text for name in shown)
    assert "factors 16" in page.text
    assert "strength 0.6" in page.text


def test_a_page_stands_alone_and_may_be_written_again(read, repaired, tmp_path):
    repaired.to_html(tmp_path / "a.html")
    html = (tmp_path / "a.html").read_text()
    (tmp_path / "copy.html").write_text(html)
    repaired.to_html(tmp_path / "copy.html")
    assert (tmp_path / "copy.html").read_text() == html
    links = {found[name] for _, found in read(html).elements for name in ("src", "href") if name in found}
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not re.search(r"url\(|@import|<script[^>]* src", html)


def test_the_worst_off_item_and_seller_are_those_that_lose_most_hits(read, repaired):
    items, pieces = repaired.base.items, read(run_page(repaired)).pieces
    lost = pl.col("tests") * items["hits"].sum() / items["tests"].sum() - pl.col("hits")
    for column, heading in (("title", "Item"), ("seller", "Seller")):
        worst = (
            items.group_by(column, maintain_order=True)
            .agg(lost.sum())
            .sort("tests", descending=True, maintain_order=True)
        )
        assert (
            pieces[pieces.index(heading, pieces.index("Items", pieces.index("Is the gap real?"))) + 4]
            == worst[column][0]
        )


def test_an_example_is_a_real_users_list_without_their_id(read, market, parts):
    emails = pl.format("person{}@example.org", "user").alias("user")
    run = eh.run(
        market.interactions.with_columns(emails), items=market.items, model="popular", repair="head-penalty", strength=1
    )
    html = run_page(run)
    assert "example.org" not in html
    pieces = read(html).pieces
    start = pieces.index("After", pieces.index("A typical user"))
    shown = [piece for piece in pieces[start + 1 : pieces.index("A heavy user")] if piece != "✓"]
    named = run.lists.join(market.items, on="item").sort("rank").group_by("user").agg("title")
    assert shown in named["title"].to_list()


def test_new_items_are_told_by_mdg_and_not_by_popularity(read, on_new_items):
    page = read(run_page(on_new_items))
    assert "Each new item's MDG" in page.pieces
    assert "budget 20%" in page.pieces
    assert "Under-served new items" in page.answers
    assert not re.search(r"(?i)popular 5%|head share|REO", page.text)


def test_names_from_files_stay_text(read, awkwardly_named, awkward):
    page = read(run_page(awkwardly_named))
    assert f"Fairness report: {awkward}" in page.pieces
    assert not page.all("img")
    assert not any("id" in found for found in page.all("b"))
    assert sum("<img src=x" in piece for piece in page.pieces) > 50


def test_an_audits_page_names_its_files_but_not_their_folder(read, parts, base, tmp_path):
    base.recommend().write_parquet(tmp_path / "mine.parquet")
    html = audit_page(eh.audit(tmp_path / "mine.parquet", train=parts.train, test=parts.test))
    assert "Lists mine.parquet" in read(html).text
    assert tmp_path.name not in html


def test_one_group_cannot_be_compared(read, market, parts, base):
    tables = {"users": market.users.with_columns(all=pl.lit("x")), "items": market.items.with_columns(all=pl.lit("x"))}
    audit = eh.audit(base.recommend(), train=parts.train, test=parts.test, **tables, user_group="all", item_group="all")
    answers = read(audit_page(audit)).answers
    assert all(answers[f"Under-served {side}"].startswith("Cannot be measured") for side in ("users", "items"))


def test_size_grows_only_by_a_short_row_for_each_group():
    random, n = np.random.default_rng(0), 30_000

    def drawn():
        return pl.DataFrame({"user": np.arange(n), "item": random.zipf(1.2, n) % n})

    items = pl.DataFrame({"item": np.arange(n), "seller": np.arange(n) % 5000})
    audit = eh.audit(drawn().with_columns(rank=1), train=drawn(), test=drawn(), k=1, items=items, item_group="seller")
    assert len(audit_page(audit)) < 150_000 + 25 * 5000


few = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), unique=True, max_size=8)


@settings(max_examples=60)
@given(few, few, few, st.booleans(), st.booleans())
def test_tiny_data_reads_without_a_stray_value(read, train, test, listed, references, grouped):
    items = pl.DataFrame({"item": range(5), "title": ["a", None, "", "d", "e"], "brand": [1, 1, None, 2, 3]})
    try:
        audit = eh.audit(
            pairs(listed).with_columns(score=1.0),
            train=pairs(train),
            test=pairs(test),
            k=2,
            items=items,
            item_group="brand" if grouped else None,
            references=references,
            require="reo<1",
        )
    except eh.InputError:
        return
    page = read(audit_page(audit))
    assert len(page.answers) >= 4
    assert not re.search(r"\b(nan|inf|None|null)\b", page.text + str(page.elements).replace("None", ""))


@pytest.mark.parametrize("users", [3, 12])
def test_a_tiny_run_has_a_page(read, users):
    log = pairs([(user, (user + step) % 9) for user in range(users) for step in range(5)])
    assert len(read(run_page(eh.run(log, model="popular", repair="head-penalty", strength=0.5, k=2))).answers) == 4
