"""In-memory data structures that numba kernels read without copying: frames, string columns, interners and logs."""
