"""Ops, and the shapes, types and attributes that they are run at."""
