"""Tune, build and export a user's own AKG function."""
