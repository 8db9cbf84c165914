"""Every public class and call explains its parameters and has an example, and the examples run."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import evenhand as eh
from evenhand.models.trainer import Trainer
from evenhand.repairs.repair import Repair

SOURCE = Path(eh.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for path in sorted(SOURCE.rglob("*.py"))
    if "spark" not in path.parts and re.search(r">>>|name: ClassVar", path.read_text())
]
CALLS = {
    eh.Model: "recommend rerank export save",
    eh.Audit: "require difference loss to_frame group_frame to_json to_html",
    eh.ExposureAudit: "require group_frame to_json",
    eh.Pacer: "rerank recommend feedback shares",
    eh.Split: "read save",
    Trainer: "fit",
    Repair: "fit",
}
PUBLIC = {name: getattr(eh, name) for name in eh.__all__} | {
    f"{owner.__name__}.{name}": getattr(owner, name) for owner, names in CALLS.items() for name in names.split()
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_each_parameter_and_has_an_example(name):
    text, is_result = PUBLIC[name].__doc__, name in ("Model", "Audit", "ExposureAudit", "InputError")
    parameters = (
        [] if is_result else getattr(PUBLIC[name], "model_fields", None) or inspect.signature(PUBLIC[name]).parameters
    )
    assert [one for one in parameters if one != "self" and not re.search(rf"\b{one}[:,] (?!None$)", text, re.M)] == []
    assert ">>>" in text


@pytest.fixture(scope="module")
def names():
    """What the examples take for given."""
    market = eh.marketplace(80, 60, 1_500)
    split = eh.split(market.interactions, "random")
    model = eh.ALS(factors=8).fit(split.train)
    result = eh.audit(model.recommend(exclude=split.valid), train=split.train, test=split.test)
    return {"eh": eh, "market": market, "split": split, "model": model, "result": result}


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not doctest.testmod(import_module(module), extraglobs=names).failed
