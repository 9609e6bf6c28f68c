"""Tune and build a user's own AKG function."""
