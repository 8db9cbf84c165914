"""DropoutNet."""

from evenhand.models.neural.dropoutnet.mapping import DropoutNetMapping  # Loading a stored model needs its class.

__all__ = ["DropoutNetMapping"]
