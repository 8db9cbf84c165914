"""The experiments of Liu, Fang and Wu (ACM TOIS 2023). Start at `study.py`."""
