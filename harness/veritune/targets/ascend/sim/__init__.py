"""The runner that simulates CCE kernels. Its times are estimates."""
