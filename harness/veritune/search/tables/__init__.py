"""Read tables of measured configs: CSV as people save it, and Kernel Tuner's cache files."""
