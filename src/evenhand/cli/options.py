"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option


def share(text: str) -> float:
    """`0.03` or `3%`."""
    try:
        value = float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise BadParameter(f"write a share from 0 to 1, such as 0.03 or 3%, not {text}.")
    return value


Log = Annotated[Path, Argument(metavar="INTERACTIONS", help="A table of user, item[, rating][, timestamp].")]
LogOrSplit = Annotated[
    Path, Argument(metavar="INTERACTIONS", help="A table of user, item[, rating][, timestamp], or a split's folder.")
]
StoredModel = Annotated[Path, Argument(metavar="MODEL", help="A stored model.")]
Train = Annotated[Path, Option(help="The training interactions.")]
Users = Annotated[Path | None, Option(help="A table of users: ids and group columns.")]
Items = Annotated[Path | None, Option(help="A table of items: ids, group columns and content.")]
UserGroup = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Of --users. Repeatable. Default: the most active 5% and the rest.")
]
ItemGroup = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN", help="Of --items, such as the seller. Repeatable. Default: the most popular 5% and the rest."
    ),
]
Content = Annotated[list[str] | None, Option(metavar="COLUMN", help="Of --items, for content models. Repeatable.")]
By = Annotated[
    Literal["time", "random", "new-items"] | None,
    Option(help="What to hold out. Default: time where the log has times, else random."),
]
TestFrom = Annotated[str | None, Option(metavar="DATE", help="Test on the rows from this date on.")]
Repeats = Annotated[
    bool | None,
    Option(
        "--repeats/--no-repeats",
        help="Items that a user has had may be listed again, and count as hits. A model and a split remember it.",
    ),
]
BudgetOn = Annotated[
    Literal["ndcg", "value"] | None,
    Option(help="What the budget is a share of: ndcg (the default), or the value of the hits by --weight-column."),
]
Seed = Annotated[int, Option(min=0, help="Seed of every random choice.")]
K = Annotated[int, Option("--k", help="The length of a list.")]
MdgDepth = Annotated[int | None, Option(help="How deep in a list an item counts as reaching a user (MDG). Default: k.")]
MaxLoss = Annotated[
    float | None, Option(parser=share, metavar="SHARE", help="The NDCG that may be lost, as 0.03 (the default) or 3%.")
]
Strength = Annotated[float | None, Option(help="From 0 (no change) to 1, in place of a budget.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="See `evenhand methods`. Repeatable.")
]
MethodSettings = Annotated[
    list[str] | None, Option("--set", metavar="METHOD.NAME=VALUE", help="Such as als.factors=32. Repeatable.")
]
Exclude = Annotated[list[Path] | None, Option(metavar="FILE", help="More interactions to treat as seen. Repeatable.")]
Pool = Annotated[Path | None, Option(help="A table whose item column holds the only items to rank.")]
Candidates = Annotated[Path | None, Option(help="The only user, item pairs to rank.")]
Require = Annotated[
    list[str] | None, Option(metavar="BOUND", help="Such as 'gini<=0.8'; exit status 1 if it fails. Repeatable.")
]
Floors = Annotated[
    list[str] | None,
    Option("--floor", metavar="GROUP=8%", help="An item group's least share of the exposure; * is each. Repeatable."),
]
Caps = Annotated[list[str] | None, Option("--cap", metavar="GROUP=40%", help="Its largest share. Repeatable.")]
Json = Annotated[Path | None, Option(help="Write the audit as JSON.")]
Html = Annotated[Path | None, Option(help="Write the report.")]
OutModel = Annotated[Path, Option("--out", help="The model file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write.")]


def shares(texts: list[str] | None) -> dict[str, float] | None:
    """Of `--floor` or `--cap`."""
    found = {}
    for text in texts or []:
        group, _, value = (part.strip() for part in text.rpartition("="))
        if not group or group in found:
            raise BadParameter(f"write each floor or cap once, as GROUP=8%, not {text}.")
        found[group] = share(value)
    return found or None


def columns(names: list[str] | None) -> list[str] | None:
    """A repeatable option that also takes commas."""
    return [name.strip() for several in names for name in several.split(",")] if names else None
