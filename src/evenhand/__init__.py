"""Measure and repair unfairness in recommenders, within an accuracy budget.

Names are imported when first used, so that the command line starts at once. `__init__.pyi` lists them again for
editors and type checkers.
"""

import time
from typing import Any

from evenhand.registry import METHODS, resolve

_IMPORTED_AT = time.time()
"""A study's result cache tells by this whether the source was edited while the process ran."""
_ADDRESSES = {
    address.split(":")[1]: address
    for address in (
        "evenhand.errors:InputError",
        "evenhand.io.sources:File",
        "evenhand.io.readers.event_rule:EventRule",
        "evenhand.data.splitting.parts:Split",
        "evenhand.data.splitting.splits:split",
        "evenhand.data.splitting.candidates:sample_candidates",
        "evenhand.data.synthetic:marketplace",
        "evenhand.evaluation.audit:audit",
        "evenhand.evaluation.result:Audit",
        "evenhand.evaluation.exposure.audit:exposure",
        "evenhand.evaluation.exposure.result:ExposureAudit",
        "evenhand.traffic.pacer:Pacer",
        "evenhand.traffic.http.launch:serve",
        "evenhand.serving.model:Model",
        "evenhand.serving.model:load",
        "evenhand.models.imported:import_model",
        "evenhand.repairs.update:update",
        "evenhand.experiments.run:run",
        "evenhand.experiments.comparison.compare:compare",
        "evenhand.experiments.reproductions.fair.study:reproduce_fair",
        "evenhand.experiments.reproductions.new_items.study:reproduce_new_items",
        "evenhand.experiments.simulation.simulate:simulate",
        *METHODS.values(),
    )
}
__all__ = list(_ADDRESSES)


def __getattr__(name: str) -> Any:
    if name not in _ADDRESSES:
        raise AttributeError(f"module 'evenhand' has no attribute {name!r}")
    globals()[name] = resolve(_ADDRESSES[name])
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
