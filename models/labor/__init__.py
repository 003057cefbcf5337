"""The labor models, which score workers from what employers did with their applications.

`market` holds one market's events and scores. The algorithms are in `workerrank`, `skill_ratings`, `hire_model` and
`reviews`. `evaluation` backtests them, and `library` is the public API. docs/labor.md explains the models.
"""
