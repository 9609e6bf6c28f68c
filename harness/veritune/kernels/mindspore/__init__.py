"""Package a verified op and its backward for MindSpore. Nothing here imports MindSpore."""
