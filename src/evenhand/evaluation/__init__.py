"""Metrics of lists, with their intervals. Start at `evaluator.py`."""
