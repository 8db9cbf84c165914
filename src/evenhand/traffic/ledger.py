"""A pacer's counters, kept up to date with the lists that it serves and with the other workers."""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles
from evenhand.data.pairs import row_codes
from evenhand.data.share_bounds import ShareBounds
from evenhand.errors import InputError
from evenhand.evaluation.sums import discounts
from evenhand.traffic.control import requests_in_a_step, stepped
from evenhand.traffic.counters import SUMS, Counters
from evenhand.traffic.stores import Store, StoreDownError

SYNC_SECONDS = 0.25
_COLUMN = {name: place for place, name in enumerate(SUMS)}
_log = logging.getLogger("evenhand")


class Served(NamedTuple):
    """In item codes."""

    candidates: Array
    listed: Array
    limited: bool
    """Whether the prices were weakened to bound the request's loss."""


class Ledger:
    """With a store, a thread does the counting, so that no request waits for it."""

    def __init__(
        self,
        names: tuple[str, ...],
        members: csr_array,
        bounds: ShareBounds,
        store: Store | None,
        on_change: Callable[[Counters], None],
    ) -> None:
        """`members` is [item, name]."""
        self._names, self._members, self._bounds, self._store, self._on_change = (
            names,
            members,
            bounds,
            store,
            on_change,
        )
        self.counters, self.store_is_up = Counters.empty(names), True
        self._served: list[Served] = []
        self._sums, self._period = np.zeros((len(SUMS), len(names))), requests_in_a_step(len(bounds.floors))
        self._adding, self._syncing, self._due, self._closed = (
            threading.Lock(),
            threading.Lock(),
            threading.Event(),
            False,
        )
        self._thread = threading.Thread(target=self._keep_in_sync, name="evenhand-pacer", daemon=True)

    def start(self) -> None:
        self.sync()
        if self._store is not None:
            self._thread.start()

    def record(self, served: Served) -> None:
        with self._adding:
            self._served.append(served)
            is_due = len(self._served) >= self._period
        if is_due and self._store is None:
            self.sync()
        elif is_due:
            self._due.set()

    def correct(self, listed: Array, seen: int, clicked: Array) -> None:
        """Of a list that was counted whole."""
        places, members = np.arange(len(listed)), self._members[listed]
        unseen = (discounts(places + 1) * (places >= seen)) @ members
        changes = dict.fromkeys(("exposure", "got"), -unseen) | {"reported": (places < seen) @ members}
        changes |= {"clicks": clicked @ members}
        with self._adding:
            for column, change in changes.items():
                self._sums[_COLUMN[column]] += change

    def sync(self) -> None:
        """Count what was served, and take a step if one is due. If the store is down, keep the counts for later."""
        with self._syncing:
            with self._adding:
                served, self._served, sums, self._sums = self._served, [], self._sums, np.zeros_like(self._sums)
            if served:
                sums += _sums_of(served, self._members)
            try:
                self.counters = self._with(sums)
            except (StoreDownError, InputError) as error:
                if self.store_is_up:
                    _log.error(f"The store of the counters is down, so prices stay as they are: {error}")
                self.store_is_up = False
                with self._adding:
                    self._sums += sums
            else:
                self.store_is_up = True
                self._on_change(self.counters)

    def close(self) -> None:
        if self._store is not None and not self._closed:
            self._closed = True
            self._due.set()
            self._thread.join()
            self.sync()
            self._store.close()

    def _with(self, sums: Doubles) -> Counters:
        if self._store is None:
            return stepped(self.counters.plus(sums), self._bounds)

        def change(stored: bytes | None) -> bytes:
            # A store that has lost its data goes on from what this worker last read.
            before = self.counters if stored is None else Counters.of_bytes(stored, self._names)
            return stepped(before.plus(sums), self._bounds).to_bytes()

        return Counters.of_bytes(self._store.change(change), self._names)

    def _keep_in_sync(self) -> None:
        while not self._closed:
            self._due.wait(SYNC_SECONDS)
            self._due.clear()
            self.sync()
            if not self.store_is_up:
                threading.Event().wait(SYNC_SECONDS)


def _sums_of(served: list[Served], members: csr_array) -> Doubles:
    candidates, listed, limited = zip(*served, strict=True)
    sizes, lengths = (np.array(list(map(len, lists))) for lists in (candidates, listed))
    by_place = discounts(np.arange(1, lengths.max() + 1))
    of_first = np.append(0, by_place.cumsum())

    def by_name(lists: tuple[Array, ...], counts: Array, amounts: Doubles) -> csr_array:
        pairs = amounts, np.concatenate(lists), np.append(0, counts.cumsum()).astype(np.int32)
        return csr_array(pairs, (len(lists), members.shape[0])) @ members

    got = by_name(listed, lengths, np.concatenate([by_place[:length] for length in lengths]))
    held = by_name(candidates, sizes, np.ones(sizes.sum()))
    rows, counts, was_limited = row_codes(held), held.data.astype(np.int64), np.array(limited)
    most = of_first[np.minimum(counts, lengths[rows])]
    least = of_first[lengths[rows]] - of_first[np.minimum(sizes[rows] - counts, lengths[rows])]

    def total(matrix: csr_array, amounts: Doubles) -> Doubles:
        return np.bincount(matrix.indices, amounts, members.shape[1]).astype(np.float64)

    sums = np.zeros((len(SUMS), members.shape[1]))
    sums[[_COLUMN["exposure"], _COLUMN["got"]]], sums[_COLUMN["offered"]] = total(got, got.data), total(held, most)
    as_served = total(got, got.data * was_limited[row_codes(got)])
    for column, amounts in (("most", most), ("least", least)):
        sums[_COLUMN[column]] = as_served + total(held, amounts * ~was_limited[rows])
    sums[_COLUMN["requests"], 0] = len(served)
    return sums
