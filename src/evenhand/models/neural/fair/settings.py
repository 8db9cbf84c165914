"""FAiR's settings: our defaults, and the paper's as presets. Equation numbers are the paper's."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evenhand.models.neural.training.settings import LISTED, BatchSize, Epochs, LearningRate, NeuralSettings, Patience

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], LISTED, Field(max_length=32)]

_PAPER = {
    "pretraining": "ratings",
    "factors": 128,
    "centring": 0.0,
    "filter_form": "plain",
    "filter_layers": 5,
    "filter_width": 128,
    "predictor": "mlp",
    "predictor_widths": (128, 64, 32, 16, 8),
    "discriminator_widths": (128, 64, 32, 16, 8),
    "reference": "ratings",
    "generator_loss": "flipped",
    "balance_groups": False,
    "noise": 0.0,
    "unobserved_weight": 0.0,
    "user_anchor": 0.0,
    "item_anchor": 0.0,
    "l2": 1e-4,
    "n_d": 5,
    "group_samples": 128,
    "scale_users": 16,
    "batch_size": 1600,
    "learning_rate": 1e-3,
    "discriminator_rate": 1e-3,
    "momentum": 0.9,
    "averaging": 0.0,
    "epochs": 200,
    "patience": 200,
    "steps_per_epoch": None,
    "ramp_epochs": 0,
    "selection": "fairness",
}
PRESETS: dict[str, dict[str, Any]] = {
    "movielens": _PAPER | {"lambda_user": 0.4, "lambda_item": 0.3, "lambda_scale": 0.8},
    "amazon": _PAPER | {"lambda_user": 0.7, "lambda_item": 0.1, "lambda_scale": 0.3},
    "twitter": _PAPER | {"lambda_user": 0.4, "lambda_item": 0.0, "lambda_scale": 0.2, "user_to_user": True},
}


class FAiRSettings(NeuralSettings):
    preset: Literal["movielens", "amazon", "twitter"] | None = Field(
        None, description="The paper's settings for one of its data sets. Other settings that are given override it."
    )

    pretrained: Path | None = Field(None, description="A stored model whose vectors are the input embeddings.")
    pretraining: Literal["als", "ratings"] = Field("als", description="Else: ALS, or a factorisation of the ratings.")
    factors: int | None = Field(None, ge=1, le=2048, description="Dimensions of the pre-training.")
    als_regularization: float | None = Field(None, gt=0, description="Of the pre-training by ALS.")
    als_alpha: float | None = Field(None, gt=0, description="Of the pre-training by ALS.")
    centring: float = Field(0.7, ge=0, le=1, description="Share of the average user taken off each user's input.")
    user_to_user: bool = Field(False, description="Items are users: one filter and one discriminator serve both ends.")

    filter_form: Literal["residual", "plain"] = Field(
        "residual", description="A correction to the input that starts at zero, or layers with batch norm."
    )
    filter_layers: int = Field(2, ge=1, le=32, description="Layers of a filter.")
    filter_width: int = Field(64, ge=1, le=4096, description="Of their hidden layers; with film=matrix, the input's.")
    film: Literal["elementwise", "matrix", "none"] = Field(
        "elementwise", description="How a filter adapts to its input: by scaling each unit, by Eq. 13-14, or not."
    )
    film_width: int = Field(4, ge=1, le=256, description="Hidden units of the MLP that makes Eq. 13's matrix.")
    predictor: Literal["dot", "mlp", "mlp+dot"] = Field("dot", description="Only dot can be exported.")
    predictor_widths: Widths = Field((32, 16), min_length=1, description="Hidden layers of the MLP predictor.")
    predictor_film: bool = Field(False, description="Adapt the MLP predictor to each pair.")

    lambda_user: float = Field(6.0, ge=0, description="λ1, weight of the users' explicit discriminator; 0 is off.")
    lambda_item: float = Field(3.0, ge=0, description="λ2, weight of the items' explicit discriminator; 0 is off.")
    lambda_scale: float = Field(0.05, ge=0, description="λ3, weight of the implicit discriminator; 0 is off.")
    discriminator_widths: Widths = Field((64, 32), description="Hidden layers of each discriminator.")
    reference: Literal["pooled", "ratings"] = Field(
        "pooled", description="The reference scale: all users' predicted scores, or each item's mean training rating."
    )
    generator_loss: Literal["minimax", "flipped"] = Field(
        "minimax", description="Eq. 25, or the likelihood of the wrong labels, as in the authors' program."
    )
    balance_groups: bool = Field(True, description="Show the discriminators each group equally often.")
    noise: float = Field(1.0, ge=0, description="Blur of what the explicit discriminators see; 1 is 18% of a vector.")
    group_samples: int = Field(256, ge=2, le=2**20, description="Users, and items, shown to them in a step.")
    scale_users: int = Field(128, ge=2, le=2**14, description="Users whose scores are sampled in a step.")
    scale_items: int = Field(128, ge=2, le=2**12, description="K, the items on which they are scored.")

    unobserved_weight: float = Field(5.0, ge=0, description="Weight of pulling those sampled scores to 0.")
    user_anchor: float = Field(10.0, ge=0, description="Weight of keeping filtered users near their inputs.")
    item_anchor: float = Field(3.0, ge=0, description="The same for items.")
    l2: float = Field(0.0, ge=0, description="Weight of the squared weights of FiLM, predictor and discriminators.")

    n_d: int = Field(2, ge=1, le=1000, description="Updates of the discriminators in an iteration.")
    n_g: int = Field(1, ge=1, le=1000, description="Updates of the filters and the predictor in an iteration.")
    steps_per_epoch: int | None = Field(32, ge=1, description="Iterations in an epoch; none is a pass over the data.")
    ramp_epochs: int = Field(30, ge=0, description="Epochs over which the λs rise from 0 to their full values.")
    epochs: Epochs | None = Field(
        None, description="With validation data, the most. If open: 30 with it; without, 60% of `ramp_epochs`."
    )
    patience: Patience = 4
    batch_size: BatchSize = 512
    learning_rate: LearningRate = 2e-3
    discriminator_rate: float = Field(5e-3, gt=0, le=10, description="Step size for the discriminators.")
    momentum: float = Field(0.5, ge=0, lt=1, description="Adam's β1.")
    averaging: float = Field(0.98, ge=0, lt=1, description="Decay of the running average of weights that is kept.")
    selection: Literal["balanced", "fairness", "accuracy"] = Field(
        "balanced", description="What the kept epoch is best at. The authors' rule is fairness."
    )

    def most_epochs(self, *, validated: bool) -> int:
        """Without validation data: about where it tends to stop."""
        return self.epochs or (30 if validated or not self.ramp_epochs else round(0.6 * self.ramp_epochs))

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return PRESETS.get(str(given.get("preset")), {}) | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.predictor_film and self.predictor == "dot":
            raise ValueError("predictor_film adapts an MLP: set predictor=mlp or predictor=mlp+dot.")
        return self
