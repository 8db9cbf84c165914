"""The feedback loop. Start at `simulate.py`."""
