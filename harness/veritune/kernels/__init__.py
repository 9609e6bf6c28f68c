"""Load a verified kernel, or verify one."""
