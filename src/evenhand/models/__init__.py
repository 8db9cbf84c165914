"""Methods that learn a model from interactions. Start at `trainer.py`."""
