"""What "verified" means: the inputs, the guarded buffers and the comparison. docs/verification.md explains it."""
