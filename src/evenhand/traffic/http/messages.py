"""The JSON that the service takes and gives, with its limits."""

from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, StrictInt, TypeAdapter, with_config
from typing_extensions import TypedDict

from evenhand.traffic.pacer import LARGEST_SCORE

MOST_ITEMS, LONGEST_LIST = 10_000, 1_000
Id = Annotated[
    Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)] | Annotated[str, Field(min_length=1, max_length=1_000)],
    Field(union_mode="left_to_right"),
]
Ids = Annotated[list[Id], Field(max_length=MOST_ITEMS, fail_fast=True)]
K = Annotated[StrictInt, Field(ge=1, le=LONGEST_LIST, description="The length of the list; 10 by default.")]
_CLOSED = with_config(ConfigDict(extra="forbid"))
"""A misspelt `exclude` must not pass for none."""


class ScoredItem(TypedDict):
    item: Id
    score: Annotated[float, Field(gt=-LARGEST_SCORE, lt=LARGEST_SCORE, strict=True)]


@_CLOSED
class Rerank(TypedDict):
    user: NotRequired[Id | None]
    k: NotRequired[K]
    candidates: Annotated[list[ScoredItem], Field(max_length=MOST_ITEMS, fail_fast=True)]


@_CLOSED
class Recommend(TypedDict):
    user: NotRequired[Id | None]
    k: NotRequired[K]
    history: NotRequired[Ids | None]
    exclude: NotRequired[Ids | None]


@_CLOSED
class Feedback(TypedDict):
    user: NotRequired[Id | None]
    request: NotRequired[Annotated[Id | None, Field(description="The answer's X-Request-Id, for the impression log.")]]
    items: Annotated[list[Id], Field(max_length=LONGEST_LIST, fail_fast=True, description="The list, as returned.")]
    seen: NotRequired[
        Annotated[StrictInt | None, Field(ge=0, description="Its places that were seen; by default all.")]
    ]
    clicked: NotRequired[Ids]


class Answer(TypedDict):
    items: list[ScoredItem]


def documented(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """For the OpenAPI page. The routes parse their own bodies, which takes half of FastAPI's time for it."""
    schema = adapter.json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)  # `Answer` brings them.
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
