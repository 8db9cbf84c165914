"""The HTTP service. It needs the extra `serve`. Start at `launch.py`."""
