"""Heater."""

from evenhand.models.neural.heater.mapping import HeaterMapping  # Loading a stored model needs its class.

__all__ = ["HeaterMapping"]
