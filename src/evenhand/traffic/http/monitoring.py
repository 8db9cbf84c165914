"""The service's Prometheus metrics."""

import os
from collections.abc import Iterator

import polars as pl
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from evenhand.traffic.http.service import Service

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_MOST_GROUPS = 200
_BUCKETS = 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.2, 1.0


class Monitoring(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, CollectorRegistry()
        is_shared = FOLDER_VARIABLE in os.environ
        own = None if is_shared else self._registry
        self.seconds = Histogram(
            "evenhand_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own
        )
        self.refused = Counter("evenhand_refused", "Requests that got a 4xx.", ["status"], registry=own)
        if is_shared:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._registry.register(self)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Of very many groups, those with the highest prices: each label costs Prometheus a series."""
        pacer = self._service.pacer
        shares = pacer.shares()
        yield GaugeMetricFamily("evenhand_store_up", "Whether the counters' store answers.", pacer.store_is_up)
        yield GaugeMetricFamily(
            "evenhand_groups_off_bound", "Groups that miss a bound.", int((shares["status"] != "ok").sum())
        )
        shown = shares.sort(pl.col("price").abs(), "share", descending=True, nulls_last=True).head(_MOST_GROUPS)
        for column in ("share", "recent_share", "floor", "cap", "price"):
            gauge = GaugeMetricFamily(f"evenhand_group_{column}", f"As `{column}` in /shares.", labels=["group"])
            for group, value in shown.select("group", column).drop_nulls().rows():
                gauge.add_metric([group], value)
            yield gauge
