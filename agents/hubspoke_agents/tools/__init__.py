"""Tools for workers. `catalog` turns what a worker lists into `base.Tool`s, and loads only what is listed."""
