"""Methods that make a model fairer. Start at `repair.py`."""
