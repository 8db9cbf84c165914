"""FULTR."""
