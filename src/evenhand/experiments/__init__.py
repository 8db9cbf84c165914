"""Jobs of several steps: `run`, `compare`, `simulate` and the reproductions."""
