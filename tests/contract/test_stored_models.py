"""Models that were stored earlier still open, serve the same lists, and take an update."""

import json

import polars as pl
import pytest
from contract.cases import ORDINARY
from contract.store_models import KINDS, STORED, lists_of
from polars.testing import assert_frame_equal

import evenhand as eh
from evenhand.io.storage import FORMAT_VERSION


def test_every_method_has_a_stored_model():
    missing = [kind for kind in KINDS if not (STORED / f"format-{FORMAT_VERSION}" / kind).exists()]
    assert not missing, "Run: PYTHONPATH=tests python -m contract.store_models"


@pytest.mark.parametrize(
    "expected", sorted(STORED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_stored_model_still_works(expected):
    model = eh.load(expected.with_suffix(""))
    assert_frame_equal(lists_of(model), pl.DataFrame(json.loads(expected.read_text())), rel_tol=1e-4)
    assert eh.update(model, interactions=ORDINARY.valid).data.train.nnz > model.data.train.nnz
