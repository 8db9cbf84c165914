"""`blend`: candidates from several scorers, and a small network that gives each its chance of a hit."""
