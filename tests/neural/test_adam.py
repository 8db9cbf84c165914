import copy

import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("decoupled", "peer"), [(False, "Adam"), (True, "AdamW")])
def test_the_steps_are_those_of_pytorchs_own_class(decoupled, peer):
    from evenhand.models.neural.training.adam import FusedAdam

    ours = torch.nn.Linear(5, 3)
    theirs, inputs = copy.deepcopy(ours), torch.linspace(-1, 2, 20).view(4, 5)
    optimiser = FusedAdam([([ours.weight], 0.3), ([], 1), ([ours.bias], 0)], 0.1, (0.5, 0.99), decoupled=decoupled)
    groups = [{"params": [theirs.weight], "weight_decay": 0.3}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = getattr(torch.optim, peer)(groups, 0.1, (0.5, 0.99), fused=True)
    for _ in range(5):
        optimiser.descend(ours(inputs).square().sum())
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        reference.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))


def test_training_does_not_import_pytorchs_compiler(python):
    code = """
import sys, evenhand as eh
market = eh.marketplace(40, 30, 400)
for method in (eh.FAiR(epochs=1, steps_per_epoch=1), eh.DeepMusic(epochs=1, hidden=4), eh.NCF(epochs=1)):
    method.fit(market.interactions, items=market.items)
print(sorted({"torch._dynamo", "sympy"} & set(sys.modules)))
"""
    assert python(code).strip() == "[]"
