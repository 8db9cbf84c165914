"""Item-to-item models. Each item keeps a fixed number of neighbours, so they stay sparse at any size."""
