"""Choosing which configs to try. Nothing here builds or runs a kernel."""
