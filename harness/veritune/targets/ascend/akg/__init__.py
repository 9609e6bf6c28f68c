"""The lowerings from a traced program to CCE source, which all go through AKG."""
