"""Running a model's Python: `kinds` chooses the walls, `process` enforces the limits, and `runner` is what runs."""
