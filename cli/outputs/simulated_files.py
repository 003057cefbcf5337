"""Distinguishes the files that `simulate` wrote from real event files, which may have the same columns."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from ...streams.inputs.files.reader import JSON_SUFFIXES, PARQUET_SUFFIX

_MAX_LINE_BYTES = 1 << 12
_TIMESTAMP = r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d{3}Z"
_TRUTH_START = re.compile(
    rb'\{"quality":\{"design":\{("w\d+":|\})'
    rb'|\{"base_rate":[\d.]+,"segments":\{"travel":\[\{"multiplier":'
    rb'|\{"random_ctr":[\d.e-]+,"best_ctr":[\d.e-]+,"fresh_rates":\{"story\d+":'
    rb'|\{"mean":[\d.]+,"noise":[\d.]+,"rank":\d+,"users":\{"u\d+":\{"bias":'
    rb'|\{"keywords":\{"keyword\d+":\{"behaviour":'
)


class _SimulatorSignature(NamedTuple):
    """Identifies the event files of one simulator."""

    columns: str
    """All column names, joined by commas."""
    patterns: dict[str, str]
    """For some columns, a regular expression that every simulated value matches."""


_LABOR_PATTERNS = {"job_id": r"j\d+", "worker_id": r"w\d+", "employer_id": r"e\d+", "market": "design|software"}
_SIGNATURES = (
    _SimulatorSignature("ts,job_id,worker_id,action,employer_id,skills,worker_skills,market,job_type", _LABOR_PATTERNS),
    _SimulatorSignature("ts,job_id,worker_id,stars,employer_id,market", _LABOR_PATTERNS),
    _SimulatorSignature(
        "ts,type,user_id,advertiser_id,category,line_item_id,cost,value,event_id,age,visits,os,region,device,religion",
        {"user_id": r"u\d+", "advertiser_id": r"adv\d+", "category": "travel|electronics|loans"},
    ),
    _SimulatorSignature(
        "ts,placement,user_id,item_id,clicked,propensity,cluster0,cluster1,cluster2,cluster3,cluster4,"
        + ",".join(f"item_features.topic{index}" for index in range(5)),
        {"placement": "front-page", "user_id": r"u\d+", "item_id": r"story\d+"},
    ),
    _SimulatorSignature(
        "ts,user_id,item_id,rating,catalog", {"user_id": r"u\d+", "item_id": r"i\d+", "catalog": "default"}
    ),
    _SimulatorSignature("ts,keyword,bidder_id,bid", {"keyword": r"keyword\d+", "bidder_id": r"bidder\d+"}),
)


def is_simulated_truth(path: Path) -> bool:
    """Return whether the file starts like the `--truth` file of one of the simulators."""
    with path.open("rb") as file:
        return bool(_TRUTH_START.match(file.read(_MAX_LINE_BYTES)))


def is_simulated_events(path: Path, *, suffix: str, is_compressed: bool) -> bool:
    """Return whether the file has a simulator's columns, and that simulator's ids in every row."""
    opener: Any = gzip.open if is_compressed else open
    try:
        with opener(path, "rb") as file:
            if not file.peek(1):  # A simulation may have no reviews.
                return True
            if suffix == PARQUET_SUFFIX:
                return _is_simulated_parquet(file)
            if suffix in JSON_SUFFIXES:
                return _is_simulated_json(file)
            return _is_simulated_csv(file, "\t" if suffix == ".tsv" else ",")
    except EOFError, zlib.error:
        return False


def _is_simulated_parquet(file: IO[bytes]) -> bool:
    import pyarrow.parquet as pq

    parquet_file = pq.ParquetFile(file)
    patterns = _find_patterns(parquet_file.schema_arrow.names)
    return bool(patterns) and _match_rows(parquet_file.iter_batches(columns=list(patterns)), patterns)


def _is_simulated_csv(file: IO[bytes], delimiter: str) -> bool:
    import pyarrow as pa
    import pyarrow.csv

    patterns = _find_patterns(file.readline(_MAX_LINE_BYTES).decode().removesuffix("\n").split(delimiter))
    if not patterns:
        return False
    file.seek(0)
    column_types = dict.fromkeys(patterns, pa.string())
    batches = pyarrow.csv.open_csv(
        file,
        parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter),
        convert_options=pyarrow.csv.ConvertOptions(column_types=column_types, include_columns=list(patterns)),
    )
    return _match_rows(batches, patterns)


def _is_simulated_json(file: IO[bytes]) -> bool:
    import pyarrow as pa
    import pyarrow.json

    first_line = file.readline(_MAX_LINE_BYTES)
    names = set(_flatten_names(msgspec.json.decode(first_line, type=dict[str, Any])))
    for columns, id_patterns in _SIGNATURES:
        # A line omits its empty fields.
        if id_patterns.keys() <= names <= set(columns.split(",")):
            patterns = id_patterns | {"ts": _TIMESTAMP}
            schema = pa.schema(dict.fromkeys(patterns, pa.string()))
            options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
            file.seek(0)
            return _match_rows(pyarrow.json.open_json(file, parse_options=options), patterns)
    return False


def _flatten_names(event: dict[str, Any]) -> Iterator[str]:
    """Yield the names that the event's fields have as columns."""
    for name, value in event.items():
        if isinstance(value, dict):
            yield from value if name == "features" else (f"{name}.{feature}" for feature in value)
        else:
            yield name


def _find_patterns(names: list[str]) -> dict[str, str]:
    """Return the patterns of the simulator whose columns are `names`, or {} if there is none."""
    matches = (patterns | {"ts": _TIMESTAMP} for columns, patterns in _SIGNATURES if columns.split(",") == names)
    return next(matches, {})


def _match_rows(batches: Iterable[Any], patterns: dict[str, str]) -> bool:
    import pyarrow.compute

    compute: Any = pyarrow.compute  # Its functions are generated at import.
    for batch in batches:
        for name, pattern in patterns.items():
            matches = compute.match_substring_regex(batch[name].cast("string"), f"^({pattern})$")
            if matches.true_count < len(batch):
                return False
    return True
