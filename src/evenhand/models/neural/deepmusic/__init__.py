"""DeepMusic."""
