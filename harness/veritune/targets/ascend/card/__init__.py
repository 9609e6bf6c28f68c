"""The runner that launches CCE kernels on a card."""
