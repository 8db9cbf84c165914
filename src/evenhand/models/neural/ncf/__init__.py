"""NCF."""

from evenhand.models.neural.ncf.scorer import NcfScorer  # Loading a stored model needs its class.

__all__ = ["NcfScorer"]
