"""Labor backtest reports and variants of them, for the tests of the terminal and HTML output."""

import copy
from functools import cache

from marketrank.models import Labor
from marketrank.models.labor.simulator import simulate_events

from support.events import DAY_MS, START_MS


def build_simulated_report():
    """Return the report of a simulated market with reviews, broken down by `job_type`. The caller may change it."""
    return copy.deepcopy(_compute_simulated_report())


def make_jobs_with_same_hire(job_count, **fields):
    """Return applications to one job a day, in each of which ann is hired and bo is rejected."""
    return [
        {"ts": START_MS + index * DAY_MS, "job_id": f"j{index}", "worker_id": worker_id, "action": action, **fields}
        for index in range(job_count)
        for worker_id, action in (("ann", "hire"), ("bo", "reject"))
    ]


def clear_estimates(node, keys):
    """Return a copy of `node`, a report or a part of one, with None for `keys` in every estimate."""
    if isinstance(node, list):
        return [clear_estimates(item, keys) for item in node]
    if not isinstance(node, dict):
        return node
    if "low" in node:
        return node | dict.fromkeys(keys)
    return {key: clear_estimates(value, keys) for key, value in node.items()}


def replace_breakdowns(report, column, values):
    """Return `report` with a single breakdown by `column`, which has one job for each of `values`."""
    group = report["breakdowns"]["job_type"][0]
    return report | {"breakdowns": {column: [group | {"value": value, "jobs": 1} for value in values]}}


@cache
def _compute_simulated_report():
    simulation = simulate_events(12_000, seed=1)
    applications = _convert_to_records(simulation.columns)
    reviews = _convert_to_records(simulation.side_topics["reviews"])
    return Labor(applications, reviews, by=["job_type"]).evaluate()


def _convert_to_records(columns):
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [{name: value for name, value in zip(columns, row, strict=True) if value != ""} for row in rows]
