"""Run builds and kernels in processes of their own, so that a hang or a crash costs one trial and nothing more."""
