"""Heater."""
