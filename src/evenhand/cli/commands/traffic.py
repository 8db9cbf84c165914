"""`exposure` and `serve`: what was really shown, and floors on live requests."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files, writing
from evenhand.cli.show import gate, show_exposure
from evenhand.io.sources import SideTables


@reads_files
def exposure(
    files: Files,
    tables: SideTables,
    impressions: Annotated[
        Path,
        Argument(metavar="IMPRESSIONS", help="A table of item[, user][, request][, timestamp][, position][, click]."),
    ],
    per: Annotated[
        str | None,
        Option(metavar="day|week|COLUMN", help="Figures for each hour, day, week, month or value, such as an arm."),
    ] = None,
    json: options.Json = None,
    html: options.Html = None,
    require: options.Require = None,
) -> None:
    """Audit an impression log: who was shown, and who was clicked."""
    with writing(json, html):
        result = eh.exposure(files(impressions), per=per, require=require or [], **tables)
        if html is not None:
            result.to_html(html)
        if json is not None:
            result.to_json(json)
        show_exposure(result)
        gate(result)


@reads_files
def serve(
    files: Files,
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A stored model. Without one, it only re-ranks.")
    ] = None,
    items: options.Items = None,
    item_group: options.ItemGroup = None,
    floors: options.Floors = None,
    caps: options.Caps = None,
    max_request_loss: Annotated[
        float, Option(parser=options.share, metavar="SHARE", help="The most of its scores that one list gives up.")
    ] = 0.5,
    state: Annotated[
        str,
        Option(metavar="PATH|URL", envvar="EVENHAND_STATE", help="The counters: an SQLite file, or redis://HOST:PORT."),
    ] = "evenhand-state.sqlite",
    name: Annotated[str, Option(help="Keeps several services' counters apart in one --state.")] = "default",
    impressions: Annotated[Path | None, Option(help="A .jsonl file to append what was served to.")] = None,
    host: Annotated[str, Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, Option(min=1, max=256)] = 1,
    token: Annotated[
        str | None,
        Option(envvar="EVENHAND_TOKEN", help="What requests must send. Others can see it in a command line."),
    ] = None,
) -> None:
    """Serve lists over HTTP, holding floors and caps live."""
    eh.serve(
        model,
        items=files(items),
        item_group=item_group,
        floors=options.shares(floors),
        caps=options.shares(caps),
        max_request_loss=max_request_loss,
        state=state,
        name=name,
        impressions=impressions,
        host=host,
        port=port,
        workers=workers,
        token=token,
    )
