"""Floors and caps on live requests. Start at `pacer.py`."""
