"""Our sparse Adam step beside PyTorch's, on the same batches. python -m benchmarks.sparse_adam"""

import numpy as np
import torch

from benchmarks.harness import print_table, side_by_side
from evenhand.models.neural.training.dots import take
from evenhand.models.neural.training.optimiser import Optimiser, Table

WIDTH, STEPS, BATCH = 64, 50, 40_000


def compared(rows: int) -> list[object]:
    batches = np.random.default_rng(0).zipf(1.2, (STEPS, BATCH)) % rows
    table, ours = Table(torch.randn(rows, WIDTH)), Optimiser(0.01)
    embedding = torch.nn.Embedding(rows, WIDTH, sparse=True)
    theirs = torch.optim.SparseAdam(embedding.parameters(), 0.01)

    def our_steps() -> None:
        for codes in batches:
            ours.descend(take(*ours.gather(table, codes)).square().mean())

    def their_steps() -> None:
        for codes in batches:
            theirs.zero_grad()
            embedding(torch.as_tensor(codes)).square().mean().backward()
            theirs.step()

    own, peer = (timing.seconds for timing in side_by_side({"ours": our_steps, "theirs": their_steps}).values())
    return [rows, own, peer, peer / own]


if __name__ == "__main__":
    print_table(
        ["Rows", "Ours, s", "torch.optim.SparseAdam, s", "Ratio"], [compared(rows) for rows in (4_000, 1_000_000)]
    )
