"""The groups of an audit, in the forms that the re-rankers need."""

import logging
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.repairs.context import RepairContext

Providers = Annotated[
    Literal["items", "groups"] | None,
    Field(description="Each item by itself, or the item groups. Default: the groups where a column gives them."),
]


def item_groups(context: RepairContext) -> Groups:
    """The groups that an audit of the context's lists has."""
    data = context.data
    if context.pool is None or context.cold:
        return data.item_groups
    inside = np.isin(np.arange(len(data.items)), context.pool)
    return Groups.chosen("item", data.item_counts, data.item_table, data.item_group, inside)


def provider_labels(context: RepairContext, providers: Providers) -> Codes:
    """One provider for each item. Items without a group make one more."""
    groups = item_groups(context)
    if providers == "items" or (providers is None and groups.column is None):
        return np.arange(len(context.data.items), dtype=np.int32)
    if (np.diff(groups.members.indptr) > 1).any():
        logging.getLogger("evenhand").warning(
            f"This method gives an item one provider, so an item with several values of {groups.column!r} counts "
            "under the first of them in sorted order."
        )
    return groups.labels + 1


def active_from(data: Dataset) -> int | None:
    """The history that makes an unknown user active; None where the user groups come from a column."""
    groups = data.user_groups
    return None if groups.column else int(data.user_counts[groups.labels == 0].min())
