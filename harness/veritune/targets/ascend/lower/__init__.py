"""Lower a graph to the records of `kernel/`. Start at `kernels.py`."""
