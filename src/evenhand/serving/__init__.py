"""A model as a pipeline, the one path that serves its requests, and its export. Start at `pipeline.py`."""
