"""Modules that PyTorch and MindSpore jobs import without Veritune."""
