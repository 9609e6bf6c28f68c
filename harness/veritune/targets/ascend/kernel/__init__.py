"""An Ascend kernel as data: `records.py` has the types, and `passes.py` runs the passes over them."""
