"""Ascend C: its library over the simulator, and the reader of its projects."""
