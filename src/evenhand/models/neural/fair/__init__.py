"""FAiR. Importing it, and loading or serving its models, does not import PyTorch."""

from evenhand.models.neural.fair.method import FAiR
from evenhand.models.neural.fair.scorer import PredictorScorer  # Loading a stored model needs it to be known.

__all__ = ["FAiR", "PredictorScorer"]
