"""The op language: trace a NumPy-like program into a graph, differentiate it and rewrite it. No target appears here."""
