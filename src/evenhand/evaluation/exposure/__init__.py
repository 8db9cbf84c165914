"""The audit of an impression log. Start at `audit.py`."""
