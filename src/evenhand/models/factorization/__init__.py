"""Matrix factorisation without PyTorch."""
