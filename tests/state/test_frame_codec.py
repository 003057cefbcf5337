"""The stored encoding of frames."""

import random

import numpy as np
import pytest

from marketrank.models.columnar.frame import concat_frames
from marketrank.models.columnar.string_column import StringColumn
from marketrank.state.errors import StateError
from marketrank.state.frame_codec import decode_frame, encode_frame


def test_a_large_frame_is_split_into_blobs_under_512_kb_that_hold_every_row():
    rng = random.Random(1)
    ids = [rng.randbytes(100_000 if index % 9000 == 0 else 20).hex() for index in range(60_000)]
    blobs = [blob for _, blob in encode_frame({"ts": np.arange(len(ids)), "id": StringColumn.from_strings(ids)})]
    decoded = concat_frames([decode_frame(blob) for blob in blobs])
    assert max(map(len, blobs)) < 512_000
    assert decoded["ts"].tolist() == list(range(len(ids)))
    assert decoded["id"].tolist() == ids


def test_a_frame_of_a_newer_format_is_refused():
    [(_, blob)] = encode_frame({"ts": np.arange(3)})
    with pytest.raises(StateError, match="upgrade"):
        decode_frame(blob[:3] + b"\x04" + blob[4:])
