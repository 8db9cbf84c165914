"""What the list-wise re-rankers share."""
