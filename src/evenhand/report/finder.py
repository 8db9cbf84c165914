"""A table of every group, which a reader can search, sort and save. Without scripts it shows its first rows."""

from collections.abc import Collection

import polars as pl
import polars.selectors as cs
from markupsafe import Markup

from evenhand.report.markup import number, render

_FIRST_ROWS = 12


def finder(
    rows: pl.DataFrame,
    *,
    title: str,
    file: str,
    order: str,
    descending: bool = False,
    percent: Collection[str] = (),
    signed: Collection[str] = (),
    caption: str = "",
) -> Markup:
    """The first column holds the names, and the others numbers. `file` names the CSV."""
    header = rows.columns
    rows = rows.sort(order, descending=descending, nulls_last=True, maintain_order=True)
    values = rows.with_columns(cs.float().fill_nan(None).round_sig_figs(5)).rows()
    formats = [
        {
            "style": "percent" if name in percent else "decimal",
            "signDisplay": "exceptZero" if name in signed else "auto",
        }
        | ({"maximumSignificantDigits": 3} if dtype.is_float() else {})
        for name, dtype in rows.schema.items()
    ]
    first_rows = [
        [
            name,
            *(number(x, percent=of in percent, signed=of in signed) for x, of in zip(figures, header[1:], strict=True)),
        ]
        for name, *figures in values[:_FIRST_ROWS]
    ]
    data = {
        "header": header,
        "formats": formats,
        "rows": values,
        "order": f"{header.index(order)},{-1 if descending else 1}",
    }
    return render(
        "finder.html",
        title=title,
        file=file,
        header=header,
        first_rows=first_rows,
        count=len(rows),
        data=data,
        caption=caption,
    )
