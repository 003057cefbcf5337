"""How the labor domain validates and scores reviews."""

import json

import pytest

from marketrank.streams.domains.labor.events import REVIEWS

from support.builders.labor import make_review
from support.embedded import run_embedded_runtime
from support.events import START_MS, decode_events


def test_the_newest_review_of_each_job_counts_without_waiting_for_a_refresh(tmp_path):
    reviews = [make_review("w", 2, 2, "a"), make_review("w", 5, 1, "a"), make_review("w", "4.5", 1, "b")]
    lines_before_refresh = []

    async def post_reviews(runtime):
        await runtime.post_events(REVIEWS, decode_events("reviews", reviews))
        lines_before_refresh.extend(runtime.scan_output_records("worker-scores"))

    run_embedded_runtime(tmp_path, post_reviews)
    [record] = map(json.loads, lines_before_refresh)
    assert [record[field] for field in ("stars", "rating", "jobs", "last_ts")] == [3.25, 1, 0, None]


@pytest.mark.parametrize("stars", [-1, 5.5, "", None, "five", True])
def test_a_review_requires_from_0_to_5_stars(stars):
    _, rejections = REVIEWS.decode_payloads([json.dumps(make_review("w", stars)).encode()], START_MS)
    assert rejections[0].startswith("stars: ")
