"""Scorers, and the one engine that turns scores into lists."""
