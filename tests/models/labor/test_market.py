"""How a market's refreshes, checkpoints and incremental updates interact."""

import random

import numpy as np
from pytest import approx

from marketrank.models.columnar.frame import take_rows
from marketrank.models.labor.market import Market
from marketrank.models.labor.settings import LaborSettings
from marketrank.models.protocol import run_refresh

from oracles.golden import GOLDEN_JOBS, make_application, make_golden_applications
from support.builders.event_generators import ACTIONS
from support.builders.labor import add_applications, build_refreshed_market, get_ratings, make_duel
from support.events import START_MS, decode_events


def collect_all_scores(market):
    codes = market.worker_ids.strings.argsort_codes(np.arange(len(market.worker_ids)))
    hire_scores = market.hire_model.compute_published_scores(codes).tolist()
    return get_ratings(market), hire_scores, market.list_skill_ratings(codes)


def build_market_from_frames(frames):
    market = Market(LaborSettings())
    for frame in frames:
        market.add_events(frame)
    run_refresh(market.prepare_refresh())
    return market


def generate_jobs(rng, job_numbers):
    """Return three random actions for each job. Three consecutive jobs share a time."""
    return [
        make_application(
            START_MS + number // 3,
            f"w{rng.randrange(200)}",
            rng.choice(ACTIONS),
            f"j{number}",
            employer_id=f"e{number % 7}",
            skills=[f"s{number % 5}"],
        )
        for number in job_numbers
        for _ in range(3)
    ]


def test_a_refresh_from_a_checkpoint_gives_the_same_bits_as_one_from_the_start():
    rng = random.Random(1)
    frames = [decode_events("applications", generate_jobs(rng, range(6000)))]
    market = build_market_from_frames(frames)
    for job_count in range(6000, 9000, 250):
        new_events = generate_jobs(rng, range(job_count, job_count + 250))
        corrections = generate_jobs(rng, [job_count - rng.choice([1, 900, 1500, 5000])])
        # An early hire moves a recent job far back in time.
        early_ts = START_MS + job_count // 3 - rng.choice([0, 400, 1500])
        early_hire = make_application(early_ts, "w1", "hire", f"j{job_count - 1}")
        frames.append(decode_events("applications", [*new_events, *corrections, early_hire]))

        market.add_events(frames[-1])
        market.update_scores()
        run_refresh(market.prepare_refresh())

        assert collect_all_scores(market) == collect_all_scores(build_market_from_frames(frames))


def test_events_that_arrive_during_a_refresh_keep_their_effect():
    market = Market(LaborSettings())
    early_events = make_golden_applications(3)
    add_applications(market, early_events)
    refresh = market.prepare_refresh()
    add_applications(market, make_golden_applications()[len(early_events) :])
    market.update_scores()

    run_refresh(refresh)

    _, _, expected_ratings, _ = GOLDEN_JOBS[3]
    assert get_ratings(market) == approx(dict(zip("ABCD", expected_ratings, strict=True)), abs=1e-6)


def test_a_job_of_5000_applicants_that_arrive_one_at_a_time_gives_finite_zero_sum_scores():
    rng = random.Random(1)
    actions = ["hire", *(rng.choice(["reject", "ignore", "shortlist"]) for _ in range(4999))]
    events = [make_application(START_MS + 1, f"w{i}", action, "big", skills=["s"]) for i, action in enumerate(actions)]
    frame = decode_events("applications", events)
    market = build_refreshed_market(make_duel(0, "w0", "w1"))
    for row in range(len(events)):
        market.add_events(take_rows(frame, slice(row, row + 1)))
        market.update_scores()
    run_refresh(market.prepare_refresh())

    ratings = market.scores.workers["rating"]
    hire_scores = market.hire_model.compute_published_scores(np.arange(5000))
    assert ratings.sum() == approx(5000)
    assert np.isfinite(hire_scores).all()
    assert ratings.argmax() == hire_scores.argmax() == 0
