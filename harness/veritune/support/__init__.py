"""Plumbing that knows no op, target or result."""
