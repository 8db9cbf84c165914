"""What one worker holds, and its work between requests: taking a new model, and writing the log."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from evenhand.errors import InputError
from evenhand.traffic.http.impression_log import ImpressionLog
from evenhand.traffic.http.settings import Settings
from evenhand.traffic.pacer import Pacer

_CHECK_SECONDS = 0.5
_log = logging.getLogger("evenhand.traffic")


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._reload_error = settings, ""
        self._versions = self._file_versions()
        self.pacer = self._ready_pacer()
        self.log = None if settings.impressions is None else ImpressionLog(settings.impressions)

    def health(self) -> dict[str, Any]:
        """It is `degraded`, and not failed, where lists are still served."""
        pacer = self.pacer
        store = "up" if pacer.store_is_up else "down"
        log = None if self.log is None else "up" if self.log.is_up else "down"
        model = None if pacer.model is None else "stale" if self._reload_error else "current"
        unmet = len(pacer.unmet_floors)
        status = "degraded" if "down" in (store, log) or self._reload_error or unmet else "ok"
        return {"status": status, "store": store, "model": model, "impression_log": log, "unmet_floors": unmet}

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(work) for work in (self._keep_current(), self._keep_logging())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.pacer.close()
            if self.log is not None:
                self.log.flush()

    async def _keep_logging(self) -> None:
        while self.log is not None:
            await asyncio.sleep(_CHECK_SECONDS)
            await asyncio.to_thread(self.log.flush)

    async def _keep_current(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if (versions := self._file_versions()) == self._versions:
                continue
            await asyncio.sleep(_CHECK_SECONDS)
            if versions != self._file_versions():  # It is still being written.
                continue
            self._versions = versions
            try:
                fresh = await asyncio.to_thread(self._ready_pacer)
            except Exception as error:  # Whatever is wrong with the new file, the old one goes on serving.
                self._reload_error = str(error) or repr(error)
                _log.error(f"The new file is not served: {self._reload_error}")
            else:
                earlier, self.pacer, self._reload_error = self.pacer, fresh, ""
                await asyncio.to_thread(earlier.close)

    def _ready_pacer(self) -> Pacer:
        """With the model's first requests made, which build what later ones need. They are not counted."""
        pacer = self._settings.pacer()
        if (model := pacer.model) is not None:
            user, items = model.data.users.labels[0], model.data.items.labels.head(8).to_list()
            for who, request in ((user, {}), (user, {"candidates": items}), ("\0", {}), ("\0", {"history": items})):
                with suppress(InputError):
                    model.recommend(who, 64, **request)  # type: ignore[arg-type]
            with suppress(InputError):
                model.rerank({"user": [user] * len(items), "item": items, "score": list(range(len(items)))}, 64)
        return pacer

    def _file_versions(self) -> list[tuple[int, ...]]:
        versions: list[tuple[int, ...]] = []
        model, items = self._settings.model, self._settings.items
        for path in filter(None, (model, None if items is None else os.fspath(items.path))):
            with suppress(OSError):
                found = os.stat(os.path.expanduser(path))
                versions.append((found.st_ino, found.st_mtime_ns, found.st_size))
        return versions
