"""The pages in Chromium, which must be on PATH."""

import re
import shutil

import pytest

import evenhand as eh
from evenhand.report import audit_page, inline, run_page
from evenhand.report.compare import compare_page
from evenhand.report.fair import fair_page
from evenhand.report.new_items import new_items_page
from evenhand.report.simulation import simulation_page

pytestmark = pytest.mark.system
FLAGS = ("gpu", "quic", "background-networking", "component-update", "sync")
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
ESCAPED_TEXT = """() => [...document.querySelectorAll("svg text, .bar span, dd, article strong")].filter(text => {
    const own = text.getBoundingClientRect(), box = text.closest("figure, article").getBoundingClientRect();
    return own.width && (own.left < box.left || own.right > box.right || own.top < box.top || own.bottom > box.bottom);
}).map(text => text.textContent)"""
CROWDED_TICKS = """() => [...document.querySelectorAll(".plot")].flatMap(plot => {
    const ticks = [...plot.querySelectorAll("text[text-anchor=middle]")];
    const boxes = ticks.map(tick => tick.getBoundingClientRect());
    return ticks.filter((_, n) => n && boxes[n].left < boxes[n - 1].right);
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS)]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def pages(market, repaired, on_new_items, awkwardly_named):
    return {
        "run": run_page(repaired),
        "audit": audit_page(repaired.base),
        "new-items": run_page(on_new_items),
        "awkward": run_page(awkwardly_named),
        "simulation": simulation_page(eh.simulate(market, ["popular", "popular+head-penalty"], rounds=3, strength=1)),
    }


@pytest.fixture(scope="module")
def studies(market, parts, awkward, tmp_path_factory):
    """The pages of `compare` and of both reproductions, with every part, on small data."""
    data = tmp_path_factory.mktemp("data")
    for name in ("amazon-grocery", "citeulike-a"):
        (data / name).mkdir()
        market.interactions.write_parquet(data / name / "interactions.parquet")
    market.items.select("item", tag="category").write_parquet(data / "citeulike-a" / "item_tags.parquet")
    repairs = ["head-penalty", "magnitude", eh.XQuAD(variant="binary"), eh.XQuAD(variant="smooth")]
    failing = eh.CFC(attributes=[awkward], reveal=["<i>"])
    compared = eh.compare(parts, models=["popular", "als", failing], repairs=repairs, seeds=2, strengths=[0.5, 1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evenhand.experiments.reproductions.fair.parts.LAMBDAS", (0.1, 10))
        quick = {"runs": 2, "methods": ["als", "fair", "dpp"], "settings": {"epochs": 2, "steps_per_epoch": 1}}
        fair = eh.reproduce_fair(data / "out", data, datasets=["amazon-grocery"], **quick)
    assert not fair.failures
    new_items = eh.reproduce_new_items(data, datasets=["citeulike-a"], models=["content-knn"])
    return {"compare": compare_page(compared), "fair": fair_page(fair), "new-items": new_items_page(new_items)}


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, and checks afterwards that it logged nothing and asked for nothing but itself."""
    tab, events, file = browser.new_page(), [], tmp_path / "page.html"
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda happened: events.append(str(happened)))
    tab.on("request", lambda request: events.append(request.url))

    def open_(html, screen):
        file.write_text(html, encoding="utf-8")
        tab.set_viewport_size(screen)
        tab.goto(file.as_uri())
        return tab

    yield open_
    tab.close()
    assert events == [file.as_uri()]


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize("name", ["run", "audit", "new-items", "awkward", "simulation"])
def test_a_page_fits_the_screen_with_legible_charts(opened, pages, name, screen):
    assert_legible(opened(pages[name], screen), screen)


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize("name", ["compare", "fair", "new-items"])
def test_a_studys_page_fits_the_screen_with_legible_charts(opened, studies, name, screen):
    assert_legible(opened(studies[name], screen), screen)


def assert_legible(tab, screen):
    assert tab.evaluate("document.documentElement.scrollWidth") <= screen["width"]
    assert tab.evaluate(ESCAPED_TEXT) == tab.evaluate(CROWDED_TICKS) == []
    heights = tab.locator("svg text").evaluate_all("all => all.map(text => text.getBoundingClientRect().height)")
    assert min(heights) >= 12
    assert tab.locator("img, #theirs").count() == 0


@pytest.mark.parametrize(("screen", "answers"), [(LAPTOP, ".cards"), (PHONE, ".digest")])
def test_the_answers_are_on_the_first_screen(opened, pages, screen, answers):
    tab = opened(pages["run"], screen)
    for part in (answers, ".requirements"):
        box = tab.locator(part).bounding_box()
        assert box["y"] + box["height"] <= screen["height"]


def test_it_prints_on_a_few_sheets(opened, pages):
    assert 3 <= len(re.findall(rb"/Type /Page\b", opened(pages["run"], LAPTOP).pdf(format="A4"))) <= 7


def test_it_shows_inside_a_notebook(opened, pages):
    tab = opened(f"<!doctype html><h1>Notebook</h1>{inline(pages['run'])}", LAPTOP)
    assert tab.frame_locator("iframe").locator("article").count() == 4
    assert tab.locator("h1").evaluate("title => getComputedStyle(title).fontSize") == "32px"
