"""Build, check and time one candidate."""
