"""What gives a result its HTML page."""

import os
from typing import ClassVar

from evenhand.io.output.atomic import write_text
from evenhand.registry import resolve


class Reportable:
    """`report` imports the results, so each names its page by an address that is loaded when it is used."""

    _page: ClassVar[str]

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one file that opens offline.

        Args:
            path: The file.

        Example:
            >>> result.to_html("report.html")
        """
        write_text(resolve(self._page)(self), path)

    def _repr_html_(self) -> str:
        return str(resolve("evenhand.report.page:inline")(resolve(self._page)(self)))
