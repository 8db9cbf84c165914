"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import polars as pl
import pytest
import typer.main

import evenhand as eh
from evenhand.cli.app import build

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
GUIDE = sorted((ROOT / "docs" / "guide").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page, languages="(?:sh|bash|console)"):
    lines = "".join(blocks(page, languages)).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("evenhand ")]


def write_the_readers_files():
    """Small ones, under the names that the examples use."""
    market = eh.marketplace(150, 120, 4_000)
    old = pl.col("item").is_in(market.interactions["item"].implode())
    tables = {"ratings": market.interactions, "log": market.interactions, "items": market.items}
    for name, table in (tables | {"movies": market.items.filter(old), "new": market.items.filter(~old)}).items():
        table.write_csv(f"{name}.csv")


# The Spark page needs a cluster, so tests/spark runs it.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p.name != "spark.md" and p not in GUIDE], ids=lambda p: p.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_readers_files()
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), names)
    assert len(names) > 2


def test_the_guide_is_short_and_runs_in_its_order(tmp_path, monkeypatch, cli):
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in GUIDE) <= 8_000
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in GUIDE:
        for code in blocks(page, "python"):
            exec(compile(code, str(page), "exec"), names)
        for arguments in commands(page, "sh"):
            finished = cli(*arguments)
            assert finished.status == 0, (arguments, finished.err)


def test_the_python_reference_is_that_of_the_docstrings():
    script = runpy.run_path(ROOT / "docs" / "make_python_reference.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()


@EACH_PAGE
def test_commands_and_their_options_exist(page):
    app = typer.main.get_command(build())
    for arguments in commands(page):
        command = app
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        known = {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}
        assert {word.split("=")[0] for word in arguments if word.startswith("--")} <= known


@EACH_PAGE
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if section:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                target
            )


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []
