import pytest

import evenhand as eh


@pytest.fixture(scope="session")
def cold(market):
    return eh.split(market.interactions, "new-items", valid=0.15, test=0.2)


@pytest.fixture(scope="session")
def pool(cold):
    return cold.test.select("item").unique().sort("item")


@pytest.fixture(scope="session")
def linear(market, cold):
    return eh.DeepMusic(hidden=0).fit(cold.train, items=market.items)
