from html.parser import HTMLParser

import polars as pl
import pytest

import evenhand as eh

AWKWARD = '<img src=x onerror="alert(1)"></svg></title><b id="theirs">$x^2$ {{ 7*7 }} &amp;'


class Read(HTMLParser):
    """A page's elements and its text, and the text of each answer on the first screen by its label."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.pieces, self.answers, self._card = [], [], {}, None
        self.feed(html)
        self.text = " ".join(self.pieces)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        self._card = [] if tag == "article" else self._card

    def handle_endtag(self, tag):
        if tag == "article":
            self.answers[self._card[0]], self._card = " | ".join(self._card[1:]), None

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "script"):
            self.pieces.append(data.strip())
            if self._card is not None:
                self._card.append(data.strip())

    def all(self, tag, kind=None):
        return [
            found for name, found in self.elements if name == tag and kind in (None, *found.get("class", "").split())
        ]


@pytest.fixture(scope="session")
def read():
    return Read


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD


@pytest.fixture(scope="session")
def repaired(market, parts, base):
    options = {"model": base, "repair": "head-penalty", "strength": 0.6, "require": ["gini<=0.1", "ndcg>=0.01"]}
    return eh.run(parts, users=market.users, items=market.items, **options)


@pytest.fixture(scope="session")
def on_new_items(market):
    options = {"by": "new-items", "content": ["category", "tags"], "repair": "noise", "max_loss": 0.2, "k": 3}
    return eh.run(market.interactions, items=market.items, **options)


@pytest.fixture(scope="session")
def awkwardly_named(market, parts, base):
    items = market.items.with_columns(pl.col("title", "seller") + AWKWARD)
    users = market.users.with_columns((pl.col("region") + AWKWARD + "W" * 200).alias(AWKWARD))
    options = {"user_group": AWKWARD, "item_group": "seller", "title": AWKWARD, "repair": "magnitude", "strength": 0.5}
    return eh.run(parts, users=users, items=items, model=base, **options)
