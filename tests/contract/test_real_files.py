"""The determinism guarantee on public data sets. These tests are skipped where the data is absent."""

import gzip
import random

import pytest

from support.commands import replay_files
from support.paths import require_real_data


@pytest.mark.parametrize("file_name", ["se_travel.csv.gz", "f1.csv.gz", "bank.csv.gz"])
def test_a_file_gives_the_same_bytes_when_shuffled_duplicated_and_split_over_runs(tmp_path, file_name):
    path = require_real_data(file_name)
    settings = ["ads.window_days=1000"]
    expected = replay_files(tmp_path / "whole", path, settings=settings)
    header, *rows = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    rows += rows[::3]
    random.Random(1).shuffle(rows)

    part_path = tmp_path / "part.csv"
    for part_rows in (rows[:1000], rows[1000:]):
        part_path.write_bytes(b"".join([header, *part_rows]))
        outputs = replay_files(tmp_path / "split", part_path, settings=[*settings, "shards=3"])

    assert any(expected.values())
    assert outputs == expected
