"""What `deepmusic`, `dropoutnet` and `heater` share. Only `networks` and `parts` import PyTorch."""
