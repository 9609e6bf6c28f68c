"""The explicit lowering: we choose the instructions, and AKG places the buffers in UB and synchronises the pipes."""
