"""The settings that every neural method has. A method redeclares those whose default it changes."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from evenhand.method import Method


def _listed(value: object) -> object:
    """A list as it is typed on a command line: `64,32`, `[64, 32]`, `64 32` or `64`."""
    if isinstance(value, str):
        return value.strip("[]()").replace(",", " ").split()
    return [value] if isinstance(value, int) else value


LISTED = BeforeValidator(_listed)
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], LISTED]
Epochs = Annotated[int, Field(ge=1, le=100_000, description="Passes over the data; with validation data, the most.")]
Patience = Annotated[int, Field(ge=1, description="Stop after this many validations without a better one.")]
ValidateEvery = Annotated[int, Field(ge=1, description="Epochs from one validation to the next.")]
BatchSize = Annotated[int, Field(ge=1, le=2**24, description="Training examples in a step.")]
LearningRate = Annotated[float, Field(gt=0, le=10, description="Step size of the optimiser.")]
Factors = Annotated[int, Field(ge=1, le=2048, description="Dimensions.")]
Regularization = Annotated[float, Field(ge=0, le=1e6, description="Weight of the vectors' squared lengths.")]
Negatives = Annotated[int, Field(ge=1, le=1000, description="Unseen items drawn for each example.")]
MinSteps = Annotated[int, Field(ge=1, description="Batches shrink so that an epoch has at least this many steps.")]
FairnessWeight = Annotated[float, Field(ge=0, le=1e6, description="Weight of fairness in the loss; 0 is the backbone.")]
AdversaryWidths = Annotated[Widths, Field(description="The adversary's hidden layers.")]
AdversarySteps = Annotated[int, Field(ge=1, le=1000, description="The adversary's steps for each of the model's.")]
AdversaryRate = Annotated[float, Field(gt=0, le=10, description="The adversary's step size.")]

_LONGER = 3
"""With validation data, training may take this many times the usual epochs: other data can need more."""


def open_epochs(usual: int) -> Any:
    """The field of a method's `epochs`, which says what its `usual_epochs` are."""
    meaning = f"Passes over the data; with validation data, the most. If open: {usual}, or at most {_LONGER * usual}."
    return Field(None, description=meaning)


class NeuralSettings(Method):
    usual_epochs: ClassVar[int] = 100

    epochs: Epochs | None = open_epochs(usual_epochs)
    patience: Patience = 10
    validate_every: ValidateEvery = 1
    batch_size: BatchSize = 1024
    learning_rate: LearningRate = 1e-3
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="cpu, cuda, cuda:N, or auto: CUDA where there is one."
    )

    def most_epochs(self, *, validated: bool) -> int:
        return self.epochs or self.usual_epochs * (_LONGER if validated else 1)
