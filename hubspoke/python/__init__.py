"""The Python API: a Team that runs its own processes."""
