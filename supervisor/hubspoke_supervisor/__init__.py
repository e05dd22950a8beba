"""Bosses: the supervisor and leads. `rules`, `plan` and `budget` decide; `boss` and `delegation` act."""
