"""One reader for each file format. Start at `opening.py`."""
