"""The CUDA paths without a GPU: block scoring through PyTorch on the CPU, and training on a stand-in device."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import evenhand as eh
from evenhand import registry
from evenhand.data.pairs import no_pairs
from evenhand.models.neural.training import runtime
from evenhand.ranking import cuda, engine
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.mlp import MlpScorer
from evenhand.ranking.scorers import FactorScorer

ATEN = torch.ops.aten
NEURAL = ["ncf", "lightgcn", "fair", "cfc", "fultr", "dpr-rsp", "autodebias", "macr", "dropoutnet", "heater"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU."))]


def network(extras):
    def draw(*shape):
        return np.random.default_rng(shape).normal(size=shape).astype(np.float32)

    more = {"slope": 0.2, "dot": FactorScorer(draw(30, 3), draw(90, 3)), "film": (draw(30, 26), draw(90, 26))}
    return MlpScorer(draw(30, 8), draw(90, 8), (draw(8, 5), draw(5, 1)), (draw(5), draw(1)), **(more if extras else {}))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("extras", [False, True])
def test_blocks_on_a_device_give_the_same_lists(device, extras, monkeypatch):
    scorer = adjusted(network(extras), price=np.linspace(0, 1, 90))
    request, users, items = Request.everyone(no_pairs((30, 90)), 5), np.arange(30), np.arange(0, 90, 2)
    lists, block = top_k(scorer, request), scorer.block(users, items)
    monkeypatch.setattr(cuda, "gpu", lambda: torch.device(device))
    monkeypatch.setattr(engine, "WORTH_A_GPU", 30 * 90)
    monkeypatch.setattr(cuda, "_UNITS_AT_ONCE", 5000)
    monkeypatch.setattr(MlpScorer, "_network_block", None)
    np.testing.assert_allclose(scorer.on_gpu().block(users, items), block, rtol=1e-4, atol=1e-4)
    again = top_k(scorer, request)
    np.testing.assert_array_equal(again.items, lists.items)
    np.testing.assert_array_equal(again.scores, lists.scores)


def test_factors_never_ask_for_a_gpu(base, monkeypatch):
    monkeypatch.setattr(cuda, "gpu", None)
    monkeypatch.setattr(engine, "WORTH_A_GPU", 0)
    assert len(eh.Noise(strength=0.5).fit(base).recommend()) == len(base.recommend())


class ApartFromTheCpu(TorchDispatchMode):
    """Holds PyTorch's `meta` device, which has no data, to CUDA's rule: no mixing with tensors on the CPU."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            if operator is ATEN._local_scalar_dense.default:
                return 1
            if operator is ATEN._to_copy.default and options.get("device") == torch.device("cpu"):
                return torch.rand(tensors[0].shape).to(options.get("dtype") or tensors[0].dtype)
            may_mix = operator.overloadpacket in (ATEN.index, ATEN.index_put_, ATEN.copy_) and tensors[0].is_meta
            assert may_mix or all(tensor.is_meta or not tensor.dim() for tensor in tensors), f"Mixed in {operator}."
        return operator(*arguments, **options)


def test_the_stand_in_device_catches_a_tensor_left_on_the_cpu():
    with ApartFromTheCpu(), pytest.raises(AssertionError, match="Mixed"):
        torch.ones(3, device="meta").index_select(0, torch.tensor([1]))


@pytest.mark.parametrize("name", NEURAL)
def test_training_keeps_to_its_device_and_the_model_leaves_it(name, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "_device", lambda _: torch.device("meta"))
    start = torch.optim.Adam.__init__  # The fused step runs on CUDA but not on `meta`.
    monkeypatch.setattr(torch.optim.Adam, "__init__", lambda *given, **named: start(*given, **named | {"fused": False}))
    market = eh.marketplace(40, 30, 400, seed=1)
    with ApartFromTheCpu():
        model = registry.method_class(name)(epochs=1).fit(market.interactions, items=market.items)
    model.save(tmp_path / "model")
    assert eh.load(tmp_path / "model").recommend().equals(model.recommend())
