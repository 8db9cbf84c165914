"""Compiled code that everything else builds on: its cache, worker threads, vector instructions and heaps."""
