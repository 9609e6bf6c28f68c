"""PyTorch functions as ops. `steps`, `meanings`, `ranges` and `ops` work without PyTorch, so a build never loads it."""
