"""The PyTorch half of the warm neural models. Each is imported only when its model is trained."""
