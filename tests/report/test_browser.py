"""The pages in Chromium and Firefox, which must be on PATH."""

import csv
import re
import shutil
import socket

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.report import audit_page, inline, run_page
from evenhand.report.compare import compare_page
from evenhand.report.exposure import exposure_page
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
HIDDEN_COLUMNS = """() => [...document.querySelectorAll(".scroll")].filter(box => box.scrollWidth > box.clientWidth)
    .map(box => box.querySelector("th").textContent)"""
LOWEST_CONTRAST = """() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(x => ((x / 255 + .055) / 1.055) ** 2.4)
        .reduce((sum, x, n) => sum + x * [.2126, .7152, .0722][n], .05);
    const own = node => getComputedStyle(node).backgroundColor;
    const behind = node => own(node).endsWith(", 0)") ? behind(node.parentElement) : own(node);
    const inked = document.querySelectorAll("td, dd, strong, figcaption, li, text, .rule, .whisker");
    return Math.min(...[...inked].map(node => {
        const ink = getComputedStyle(node)[{ text: "fill", line: "stroke" }[node.tagName] ?? "color"];
        const ratio = light(ink) / light(behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
}"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")].filter(node => node.checkVisibility())
    .map(node => parseFloat(getComputedStyle(node).fontSize) * node.currentCSSZoom))"""
NAMES = ["run", "audit", "new-items", "awkward", "simulation", "days", "arms", "compare", "fair", "reproduction"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS)]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def pages(market, repaired, on_new_items, awkwardly_named, studies):
    shown = market.interactions.with_columns(
        position=1 + pl.col("user") % 7, click=pl.col("user") % 9 == 0, arm=pl.col("user") % 2
    )
    sellers = {"items": market.items, "item_group": "seller", "users": market.users, "user_group": "region"}
    return studies | {
        "days": exposure_page(eh.exposure(shown, per="week", **sellers)),
        "arms": exposure_page(eh.exposure(shown, per="arm", **sellers)),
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
    return {"compare": compare_page(compared), "fair": fair_page(fair), "reproduction": new_items_page(new_items)}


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
    assert set(events) == {file.as_uri()}


@pytest.mark.parametrize("name", NAMES)
def test_a_page_fits_each_screen_and_is_legible_in_both_themes_and_on_paper(opened, pages, name):
    for width in (1280, 360, 320):
        tab = opened(pages[name], screen := {"width": width, "height": 740})
        assert_legible(tab, screen)
        assert tab.evaluate(HIDDEN_COLUMNS) == [], width
    backgrounds = set()
    for theme in ("light", "dark"):
        tab.emulate_media(color_scheme=theme)
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert tab.evaluate(LOWEST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2
    tab.set_viewport_size({"width": 688, "height": 1000})  # A4 within the margins.
    tab.emulate_media(media="print")
    assert tab.evaluate(SMALLEST_TEXT) >= 12  # 9 points.
    assert tab.evaluate(HIDDEN_COLUMNS) == []


@pytest.fixture(scope="module")
def many_sellers(awkward):
    names = [f"Café {n}" for n in range(9_998)] + ["=1+1", f'</script>"{awkward}']
    shown = pl.DataFrame({"item": np.repeat(np.arange(10_000), 1 + np.arange(10_000) % 7)})
    return exposure_page(
        eh.exposure(shown, items=pl.DataFrame({"item": range(10_000), "seller": names}), item_group="seller")
    )


def test_any_seller_can_be_found_sorted_and_saved_by_keyboard(opened, many_sellers, awkward):
    tab = opened(many_sellers, LAPTOP)
    while tab.evaluate("document.activeElement.type") != "search":
        tab.keyboard.press("Tab")
    tab.keyboard.type("cafe 469")
    assert tab.locator(".finder tbody td").all_inner_texts()[:4] == ["Café 469", "1", "0", "1"]
    assert tab.get_by_role("status").inner_text() == "11 of 11"
    tab.get_by_role("searchbox").fill("")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Home")
    assert tab.locator(".finder tbody td").first.inner_text() == f'</script>"{awkward}'
    tab.keyboard.press("Tab")
    with tab.expect_download() as download:
        tab.keyboard.press("Enter")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert (len(rows), [row[0] for row in rows[1:4]]) == (10_001, [f'</script>"{awkward}', "'=1+1", "Café 0"])


def test_firefox_shows_each_page_and_searches_too(pages, many_sellers, tmp_path):
    from marionette_driver.marionette import Marionette

    path = shutil.which("firefox") or shutil.which("firefox-esr")
    assert path, "These tests need firefox on PATH."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    dark = {"layout.css.prefers-color-scheme.content-override": 0}
    firefox = Marionette(
        port=port, app="fxdesktop", bin=path, headless=True, prefs=dark, gecko_log=str(tmp_path / "log")
    )
    try:
        firefox.start_session()
        for name, html in (pages | {"sellers": many_sellers}).items():
            (tmp_path / f"{name}.html").write_text(html, encoding="utf-8")
            for width in (320, 360):  # Its window cannot be so narrow.
                (frame := tmp_path / "frame.html").write_text(
                    f'<iframe src="{name}.html" width="{width}" height="700">'
                )
                firefox.navigate(frame.as_uri())
                firefox.switch_to_frame(0)
                found = firefox.execute_script(f"return [({HIDDEN_COLUMNS})(), ({LOWEST_CONTRAST})() >= 4.5]")
                assert found == [[], True], (name, width)
        firefox.find_element("css selector", "input").send_keys("cafe 9997")
        assert firefox.find_element("css selector", ".finder td").text == "Café 9997"
        assert firefox.execute_script("return getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    finally:
        firefox.cleanup()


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
    assert 3 <= len(re.findall(rb"/Type /Page\b", opened(pages["run"], LAPTOP).pdf(format="A4"))) <= 14


def test_it_shows_inside_a_notebook(opened, pages):
    tab = opened(f"<!doctype html><h1>Notebook</h1>{inline(pages['run'])}", LAPTOP)
    assert tab.frame_locator("iframe").locator("article").count() == 4
    assert tab.locator("h1").evaluate("title => getComputedStyle(title).fontSize") == "32px"
