"""Builders of labor events and markets."""

import random
from functools import cache

from marketrank.models.labor.market import Market
from marketrank.models.labor.settings import LaborSettings
from marketrank.models.protocol import run_refresh

from oracles.golden import get_column, make_application
from support.builders.event_generators import generate_applications
from support.embedded import score_batches
from support.events import DAY_MS, START_MS, decode_events, parse_records

METHODS = ["hire_model", "workerrank", "unweighted", "literal", "skills", "hybrid", "stars", "collaborative", "random"]


def make_job(number, actions_by_worker, **fields):
    """Return the events of the job `j{number}`, whose `ts` is `number`."""
    return [
        make_application(number, worker_id, action, f"j{number}", **fields)
        for worker_id, action in actions_by_worker.items()
    ]


def make_duel(number, winner, loser, ts=None, **fields):
    """Return the events of the job `j{number}`, in which `winner` is hired and `loser` is rejected."""
    ts = ts or START_MS + number
    return [
        make_application(ts, winner, "hire", f"j{number}", **fields),
        make_application(ts, loser, "reject", f"j{number}", **fields),
    ]


def make_review(worker_id, stars, ts=1, job_id="j", **fields):
    return {"ts": ts, "job_id": job_id, "worker_id": worker_id, "stars": stars, **fields}


def generate_dense_events(seed):
    """Return the applications and reviews of two markets with few workers, ties in time, and claimed skills."""
    rng = random.Random(seed)
    claims = [None, None, [], ["a"], ["b"]]
    applications = [event | {"worker_skills": rng.choice(claims)} for event in generate_applications(rng, 400, 25)]
    reviews = [
        make_review(event["worker_id"], rng.randrange(11) / 2, event["ts"], event["job_id"], market=event["market"])
        for event in applications[:12]
    ]
    return applications, reviews


@cache
def generate_backtest_events(seed):
    """Return the applications and reviews of two markets over 60 days. The result is shared, so do not change it.

    They include ties in time, workers who join late, replaced reviews, and a further column `tier`.
    """
    rng = random.Random(seed)
    applications = generate_applications(rng, 1100, 60, 9, 2)
    for event in applications:
        job_number = int(event["job_id"][1:])
        event["ts"] += job_number * DAY_MS
        event["worker_id"] += rng.choice(["", "", f"-{job_number // 12}"])
        event["employer_id"] = event["employer_id"] and f"e{job_number % 5}"
        event["skills"] = rng.choice([None, ["a"], ["b"], ["a", "b"]]) if job_number % 4 else None
        event["worker_skills"] = rng.choice([None, None, [], ["a"], ["b"]])
        event["tier"] = rng.choice([None, "gold", "tin"]) if job_number % 7 else None
    reviews = [
        {name: event[name] for name in ("ts", "market", "worker_id")}
        | {"job_id": f"j{rng.randrange(2)}", "stars": rng.randrange(6)}
        for event in rng.sample(applications, 90)
    ]
    return applications, reviews


def add_applications(market, events):
    market.add_events(decode_events("applications", events))


def build_refreshed_market(events, **settings):
    market = Market(LaborSettings(**settings))
    add_applications(market, events)
    run_refresh(market.prepare_refresh())
    return market


def get_ratings(market):
    """Return the WorkerRank ratings by worker id, in order of first appearance."""
    return dict(zip(market.worker_ids.strings.tolist(), market.scores.workers["rating"].tolist(), strict=True))


def get_scores(ranking):
    """Return the scores in a result of `Labor.rank` by worker id, best first."""
    return {applicant.worker_id: applicant.score for applicant in ranking}


def score_applications(state_directory, events):
    """Add `events` to the state with only the labor domain enabled, and return each output's lines of JSON."""
    return score_batches(state_directory, [("applications", events)], "domains=labor")


def get_output_column(outputs, output_name, field):
    """Return `field` of each record of a single market's output, by id."""
    return get_column(parse_records(outputs, output_name), field)


def list_group_statistics(comparison):
    """Return (values joined by "/", workers, above, share, ratio) for each group of an audit's comparison."""
    return [
        (row["group"] and "/".join(row["group"].values()), row["workers"], row["above"], row["share"], row["ratio"])
        for row in comparison["groups"]
    ]
