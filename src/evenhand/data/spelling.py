"""Ids that two tables spell in two ways. They would silently count as different users or items."""

import logging

import polars as pl

from evenhand.errors import InputError

_ID = pl.col("id")
_RESPELLINGS = {
    "leading zeros, which a spreadsheet drops": _ID.str.replace(r"^0+(.)", "$1"),
    "letter case": _ID.str.to_lowercase(),
    "the spaces around them, or the form of an accent": _ID.str.normalize("NFKC").str.strip_chars(),
    "a decimal point, as floats are written": _ID.str.replace(r"^(-?\d+)\.0*$", "$1"),
}
_MEANT = 5
"""Where one table itself tells such ids apart, so many times as many may differ between two tables."""
_STRAY_SHARE = 0.01


def require_one_spelling(known: pl.Series, others: pl.Series, where: str) -> None:
    """Refuse distinct ids of which some match a `known` one only after respelling. A few strays get a warning."""
    if known.dtype.is_integer() and others.dtype.is_integer():
        return
    ours, theirs = (ids.cast(pl.String).to_frame("id") for ids in (known, others))
    unknown = theirs.join(ours, on="id", how="anti")
    if unknown.is_empty():
        return
    for cause, respelled in _RESPELLINGS.items():
        own, new = (table.with_columns(key=respelled) for table in (ours, unknown))
        matches = new.join(own, on="key").sort("id", "id_right")
        if matches.is_empty():
            continue
        told_apart = len(own) - own["key"].n_unique() + len(theirs) - theirs.select(respelled).n_unique()
        if len(matches) <= _MEANT * told_apart:
            continue
        finding = (
            f"{len(matches):,} {others.name} ids {where} differ only in {cause}: {matches['id'][0]!r} and "
            f"{matches['id_right'][0]!r}, for example."
        )
        if len(matches) >= _STRAY_SHARE * len(theirs):
            raise InputError(f"{finding} Export the ids as text, spelled the same way in every table.")
        logging.getLogger("evenhand").warning(f"{finding} They count as different {others.name}s.")
