"""The parts of `compare`: one round of measurements, the journal that lets it resume, and the result."""
