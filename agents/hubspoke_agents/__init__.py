"""The one agent loop (`loop`), the pure decisions that it asks (`rules`), models, tools and the worker."""
