"""A package for each neural method: its settings in `method.py`, and its PyTorch code in `network.py`."""
