"""Start the service."""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import to_json

from evenhand.data.groups import as_one_name
from evenhand.errors import InputError
from evenhand.io.sources import File, GroupColumns, as_file
from evenhand.traffic.http.settings import VARIABLE, Settings
from evenhand.traffic.stores import open_store

DEFAULT_STATE = "evenhand-state.sqlite"
_SHORTEST_TOKEN = 16


def serve(
    model: str | os.PathLike[str] | None = None,
    *,
    items: str | os.PathLike[str] | File | None = None,
    item_group: GroupColumns = None,
    floors: Mapping[str, float] | None = None,
    caps: Mapping[str, float] | None = None,
    max_request_loss: float = 0.5,
    state: str | os.PathLike[str] = DEFAULT_STATE,
    name: str = "default",
    impressions: str | os.PathLike[str] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    token: str | None = None,
) -> None:
    """Serve a `Pacer` over HTTP, until the process is stopped. It needs the extra `serve`.

    Args:
        model: A stored model, which is read again whenever its file changes. Without one, the service only re-ranks.
        items: The file of an items table, likewise.
        item_group, floors, caps, max_request_loss, state, name: As in `Pacer`.
        impressions: A `.jsonl` file to append what was served to, for `exposure`.
        host, port: Where to listen.
        workers: The number of processes.
        token: What requests must send as `Authorization: Bearer`. Any `host` but loopback needs one.

    Example:
        >>> eh.serve(items="items.csv", item_group="seller", floors={"Acme": 0.08})  # doctest: +SKIP
    """
    try:
        import uvicorn

        from evenhand.traffic.http.guards import GuardedProtocol, is_loopback
        from evenhand.traffic.http.monitoring import FOLDER_VARIABLE
    except ImportError:
        raise InputError("Serving needs evenhand's extra `serve`: pip install 'evenhand[serve]'.") from None
    if token is None and not is_loopback(host):
        raise InputError(f"Others could reach {host or 'every address'}, so it needs a `token`, or EVENHAND_TOKEN.")
    if token is not None and len(token) < _SHORTEST_TOKEN:
        raise InputError(f"A `token` needs at least {_SHORTEST_TOKEN} characters. `openssl rand -hex 16` makes one.")
    if ((file := as_file(items)) is None and items is not None) or not isinstance(model, str | os.PathLike | None):
        raise InputError("Each worker reads its own `model` and `items`, so give them as files.")
    paths = [None if path is None else os.fspath(path) for path in (model, state, impressions)]
    bounds = [
        None if given is None else {str(group): float(share) for group, share in given.items()}
        for given in (floors, caps)
    ]
    settings = Settings(
        paths[0], file, as_one_name(item_group), bounds[0], bounds[1], max_request_loss, paths[1], name, paths[2], token
    )
    _check(settings, host, port)
    with ExitStack() as stack:
        variables = {VARIABLE: to_json(asdict(settings)).decode()}
        if workers > 1:
            variables[FOLDER_VARIABLE] = stack.enter_context(TemporaryDirectory(prefix="evenhand-metrics-"))
        for variable, value in variables.items():
            os.environ[variable] = value
            stack.callback(os.environ.pop, variable)
        uvicorn.run(
            "evenhand.traffic.http.app:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=GuardedProtocol,
            ws="none",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=5,
            timeout_worker_healthcheck=120,  # Loading a large model can keep a worker silent.
        )


def _check(settings: Settings, host: str, port: int) -> None:
    """So that a mistake is one message here, and not a worker that fails again and again."""
    replace(settings, state=None).pacer()
    if settings.impressions is not None:
        if Path(settings.impressions).suffix.lower() not in (".jsonl", ".ndjson"):
            raise InputError("The impression log is JSON Lines: give `impressions` a name that ends in .jsonl.")
        with open(settings.impressions, "a+b", opener=lambda path, flags: os.open(path, flags, 0o640)) as log:
            log.seek(0)
            if (line := log.readline(10_000)) and b'"shown":' not in line:
                raise InputError(f"{settings.impressions} holds something else than the service's impressions.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    open_store(str(settings.state), settings.name).close()
