"""Our own repair: one scale and one price for each item, from the dual of "most accuracy, subject to fairness"."""

from evenhand.repairs.balance.method import Balance

__all__ = ["Balance"]
