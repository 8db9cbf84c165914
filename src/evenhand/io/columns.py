"""Which of a table's columns is the user, the item, the rating and so on."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from evenhand.io.sources import File

NO_COLUMN = "none"
_TIMED_EVENTS = ("order", "invoice", "transaction", "purchase", "event", "review")


def _ids_of(things: str) -> str:
    return " ".join(f"{thing}id" for thing in things.split())


# For each role, its names from the surest to the least sure. Two of the same standing are ambiguous.
_NAMES = {
    role: [frozenset(names.split()) for names in (role, *others)]
    for role, others in {
        "user": (
            "userid",
            "uid useridx userindex " + _ids_of("customer client visitor member account reviewer shopper buyer"),
            "customer visitor reviewer username",
        ),
        "item": (
            "itemid",
            "iid itemidx itemindex asin sku isbn "
            + _ids_of("movie product article book song track video game business news anime recipe"),
            "product movie article parentasin stockcode contentid",
        ),
        "rating": ("ratings overall stars starrating bookrating", "score"),
        "timestamp": (
            "ts unixtime unixreviewtime datetime eventtime eventtimestamp",
            "date time createdat tdat",
            " ".join(event + when for event in _TIMED_EVENTS for when in ("date", "time", "datetime", "timestamp")),
        ),
        "label": (
            "click clicked isclick isclicked relevance relevant isrelevant",
            "purchased ispurchased ispurchase bought converted liked ispositive target",
        ),
        "event": (
            "eventtype eventname eventkind action actiontype interactiontype behavior behaviortype behaviour",
            "kind type",
        ),
        "request": ("requestid", _ids_of("list slate pageview"), "sessionid session"),
        "shown": (),
        "quantity": ("qty",),
        "weight": (),
        "rank": ("ranking position", "pos slot"),
        "score": ("scores prediction predictedrating pred est", "rating relevance"),
        "factors": ("features embedding embeddings vector emb useremb itememb userembedding itemembedding",),
        "bias": ("biases userbias itembias userbiases itembiases intercept b bu bi",),
        "recommendations": ("items itemids recs recommendeditems",),
    }.items()
}
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def tidy(name: str) -> str:
    """A column's name without the spaces around it or RecBole's type."""
    return _RECBOLE_TYPE.sub("", unicodedata.normalize("NFC", name).strip("\ufeff").strip())


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """What all spellings of a name share: `User ID`, `userId` and `user_id:token` give `userid`."""
    return re.sub(r"[\W_]", "", tidy(name)).casefold()


def named(columns: Sequence[str], name: str) -> list[str]:
    """The columns that a user could mean by `name`."""
    return [name] if name in columns else [column for column in columns if key(column) == key(name) != ""]


def listed(columns: Sequence[str]) -> str:
    shown = ", ".join(repr(column[:40]) for column in columns[:12])
    return shown + (f" and {len(columns) - 12:,} more" if len(columns) > 12 else "")


@dataclass(frozen=True)
class Wanted:
    """The roles that a table must have, and the options that name their columns."""

    roles: tuple[str, ...]
    options: File

    def option(self, role: str) -> str | None:
        name: str | None = getattr(self.options, f"{role}_column", None)
        return name

    def candidates(self, columns: Sequence[str], role: str) -> list[str]:
        """The columns with the best claim to `role`: one, unless it is missing or ambiguous."""
        if (option := self.option(role)) is not None:
            if found := named(columns, option):
                return found
            if option.casefold() == NO_COLUMN and role not in self.roles:
                return []
        # A rating or a quantity may be the weight as well.
        taken = {key(name) for other in _NAMES if other != "weight" and (name := self.option(other))}
        bare_id = [frozenset({"id"})] if self.roles == (role,) else []
        for names in (*_NAMES[role], *bare_id):
            if found := [column for column in columns if key(column) in names and key(column) not in taken]:
                return found
        return []

    def rivals(self, columns: Sequence[str], role: str, chosen: str) -> list[str]:
        """Other columns whose names say that they hold this id too, unless an option has settled it."""
        if role not in ("user", "item") or (self.option(role) and named([chosen], self.option(role) or "")):
            return []
        # A table of users or items may well list other ids beside its own.
        names = frozenset().union(*_NAMES[role][: 3 if len(self.roles) > 1 else 2])
        taken = {key(name) for other in _NAMES if (name := self.option(other))}
        return [column for column in columns if key(column) in names - taken and column != chosen]

    def count(self, columns: Sequence[str]) -> int:
        """How many of the roles the columns fill."""
        return sum(bool(self.candidates(columns, role)) for role in self.roles)

    def fits(self, columns: Sequence[str]) -> bool:
        """Whether the columns fill every role, and are not those of interactions where one side alone is wanted."""
        pairs = all(self.candidates(columns, side) for side in ("user", "item"))
        return self.count(columns) == len(self.roles) and (len(self.roles) > 1 or not pairs)


def is_usual(name: str, role: str) -> bool:
    return any(key(name) in names for names in _NAMES[role])


def are_ours(columns: Sequence[str]) -> bool:
    """Whether these are the columns of a table as evenhand writes it."""
    return all(column in _NAMES or column in ("counted_as", "value") for column in columns)
