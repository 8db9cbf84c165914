"""Commands that time evenhand beside its peers. Run one with `python -m benchmarks.NAME`."""
