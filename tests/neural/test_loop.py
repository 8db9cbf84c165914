import subprocess
import sys

import pytest

from evenhand.errors import InputError
from evenhand.models.neural.training import NeuralSettings, as_array, torch_session, train_epochs


class Toy(NeuralSettings):
    name = "toy"


def run(values, warm_up=0, **settings):
    """Train a "network" that counts its epochs, and whose validation metric follows `values`."""
    epochs = []

    def run_epoch():
        epochs.append(None)
        yield {"loss": 1.0}
        yield {"loss": 3.0}

    validate = values and (lambda epoch: {"ndcg": values[epoch - 1]})
    return train_epochs(Toy(**settings), run_epoch, lambda: len(epochs), validate, warm_up=warm_up)


def test_keeps_the_best_epoch_and_stops_when_patience_runs_out():
    trained = run([0.1, 0.3, 0.2, 0.3, 0.9], patience=2)
    assert (trained.best, trained.epoch, len(trained.history)) == (2, 2, 4)
    assert trained.history[2] == {"epoch": 3, "loss": 2.0, "ndcg": 0.2}


def test_keeps_the_last_epoch_when_nothing_can_be_measured():
    assert run(None, epochs=3).best == 3
    assert run([None] * 3, epochs=3).best == 3


def test_open_epochs_go_further_only_with_validation_data(monkeypatch):
    monkeypatch.setattr(Toy, "usual_epochs", 2)
    rising = list(range(10))
    assert [run(None).best, run(rising).best, run(rising, epochs=2).best] == [2, 6, 2]


def test_warm_up_epochs_are_measured_but_not_kept():
    trained = run([0.9, 0.8, 0.1, 0.2], warm_up=2, epochs=4, patience=1)
    assert (trained.best, trained.history[0]["ndcg"]) == (4, 0.9)


def test_the_last_epoch_is_always_validated():
    trained = run([0.9, 0.1, 0.9, 0.2, 0.3], epochs=5, validate_every=2)
    assert [row["epoch"] for row in trained.history if "ndcg" in row] == [2, 4, 5]
    assert trained.best == 5


def test_divergence_names_the_remedy():
    with pytest.raises(InputError, match=r"diverged in epoch 1.*learning_rate"):
        train_epochs(Toy(), lambda: [{"loss": float("nan")}], lambda: None)


def test_a_session_is_seeded_and_leaves_the_caller_alone():
    torch = pytest.importorskip("torch")
    state, threads, draws = torch.get_rng_state(), torch.get_num_threads(), []
    with torch.no_grad():
        for seed in (1, 1, 2):
            with torch_session(Toy(seed=seed)):
                assert torch.is_grad_enabled()
                draws.append(as_array(torch.rand(3)).tolist())
        assert not torch.is_grad_enabled()
    assert draws[0] == draws[1] != draws[2]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_a_missing_device_is_refused():
    pytest.importorskip("torch")
    with pytest.raises(InputError, match="device=cpu"), torch_session(Toy(device="cuda:99")):
        pass


def test_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="extra `neural`"), torch_session(Toy()):
        pass


def test_the_package_imports_without_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, evenhand.models.neural.training; assert 'torch' not in sys.modules"],
        check=True,
    )
