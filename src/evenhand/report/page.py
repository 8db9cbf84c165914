"""A page of sections, tables and charts: one file that asks the network for nothing."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from markupsafe import Markup

from evenhand.evaluation.intervals import Estimate
from evenhand.report.markup import number, render

Tone = Literal["good", "bad", "plain", "quiet"]
Block = Markup | str | None
"""A chart, a table or the like; a plain string is a paragraph, and None is left out."""


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """A smaller line below."""
    tone: Tone = "plain"
    strong: bool = False


@dataclass(frozen=True)
class Card:
    """One answer: a question or label, a few large words, and a sentence or two."""

    label: str
    headline: str
    text: str = ""
    tone: Tone = "plain"
    figures: Sequence[tuple[str, str]] = ()
    certainty: str = ""
    """How sure the answer is."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    """Charts stand two abreast where there is room. A section without a block is left out."""


def page(title: str, sections: Iterable[Section], *, subtitle: str = "", summary: Sequence[Block] = ()) -> str:
    """`summary` comes first, above the links to the sections."""
    kept = [Section(one.title, blocks) for one in sections if (blocks := _present(one.blocks))]
    needs_script = any('<figure class="table wide finder"' in (block or "") for one in kept for block in one.blocks)
    script = render("finder.js") if needs_script else ""
    digest = b64encode(sha256(script.encode()).digest()).decode()  # The page's policy lets no other script run.
    parts = {"summary": _present(summary), "sections": kept, "script": script, "digest": digest}
    return str(render("page.html", title=title, subtitle=subtitle, **parts))


def inline(html: str) -> str:
    """A page in a notebook's output, where neither's styles reach the other."""
    # Links to sections would load the notebook's own address into the frame.
    framed = html.replace("</head>", "<style>nav{display:none}</style></head>", 1)
    frame = Markup(
        '<iframe sandbox="allow-scripts allow-downloads" title="evenhand report" '
        'style="width:100%;height:46rem;border:0" srcdoc="{}">'
    )
    return str(frame.format(framed)) + "</iframe>"


def cell(value: object, *, percent: bool = False, signed: bool = False) -> Cell:
    """Text as it is, a number formatted, and an `Estimate` above its interval."""
    if isinstance(value, Cell):
        return value
    if isinstance(value, Estimate):
        middle, low, high = (number(x, percent=percent, signed=signed) for x in (value.value, value.low, value.high))
        return Cell(middle, "" if value.low is None or value.low == value.high else f"{low} to {high}")
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return Cell(number(value, percent=percent, signed=signed))
    return Cell(str(value))


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str = "", caption: str = "", text: int = 1
) -> Markup:
    """Each value goes through `cell`. The first `text` columns are words, and the others are aligned as numbers."""
    cells = [[cell(value) for value in row] for row in rows]
    return render("table.html", header=header, rows=cells, title=title, caption=caption, text=text)


def cards(answers: Iterable[Card]) -> Markup:
    return render("cards.html", cards=list(answers))


def facts(entries: Mapping[str, object], *, title: str = "") -> Markup:
    """Names and values, such as the settings."""
    return render("facts.html", title=title, entries={name: cell(value).text for name, value in entries.items()})


def command(text: str, title: str = "The command") -> Markup:
    return render("command.html", title=title, text=text)


def notes(lines: Sequence[str]) -> Markup | None:
    return render("notes.html", lines=lines) if lines else None


def _present(blocks: Sequence[Block]) -> list[Markup]:
    return [block if isinstance(block, Markup) else Markup("<p>{}</p>").format(block) for block in blocks if block]
