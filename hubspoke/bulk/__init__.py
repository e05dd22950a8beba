"""Many tasks from one file: batches and evals."""
