"""Content models that need no training."""
