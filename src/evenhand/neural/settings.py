"""The settings that every neural method has. A method redeclares those whose default it changes."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from evenhand.method import Method


def _listed(value: object) -> object:
    """A list as it is typed on a command line: `64,32`, `[64, 32]`, `64 32` or `64`."""
    if isinstance(value, str):
        return value.strip("[]()").replace(",", " ").split()
    return [value] if isinstance(value, int) else value


Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], BeforeValidator(_listed)]
Epochs = Annotated[int, Field(ge=1, le=100_000, description="Passes over the data; with validation data, the most.")]
Patience = Annotated[int, Field(ge=1, description="Stop after this many validations without a better one.")]
ValidateEvery = Annotated[int, Field(ge=1, description="Epochs from one validation to the next.")]
BatchSize = Annotated[int, Field(ge=1, le=2**24, description="Training examples in a step.")]
LearningRate = Annotated[float, Field(gt=0, le=10, description="Step size of the optimiser.")]


class NeuralSettings(Method):
    epochs: Epochs = 100
    patience: Patience = 10
    validate_every: ValidateEvery = 1
    batch_size: BatchSize = 1024
    learning_rate: LearningRate = 1e-3
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="cpu, cuda, cuda:N, or auto: CUDA where there is one."
    )
