"""MACR."""
