"""Users, items and events as integer codes. Start at `dataset.py`."""
