"""Published re-rankers and simple baselines for a whole catalogue."""
