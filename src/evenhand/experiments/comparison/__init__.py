"""The parts of `compare`: one round of measurements, and the result."""
