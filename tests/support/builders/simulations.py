"""Converts the columns of a simulation for tests."""

from collections import Counter


def convert_to_events(columns):
    """Return the rows of `columns` as dicts, without their absent fields, which are "" or NaN."""
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value != "" and value == value}
        for row in rows
    ]


def compute_top_decile_share(ids):
    """Return the share of the rows that belong to the most frequent tenth of the distinct `ids`."""
    counts = sorted(Counter(ids.tolist()).values())
    return sum(counts[-len(counts) // 10 :]) / sum(counts)
