"""The labor domain's input to the contract suite."""

import numpy as np

from marketrank.models import Labor
from marketrank.models.schema.timestamp_parser import format_timestamps
from marketrank.models.stats.rounding import round_statistic

from oracles.reference import compute_labor_scores
from support.builders.event_generators import generate_applications, generate_reviews
from support.domain_cases import DomainCase


def generate_events(rng):
    return {"applications": generate_applications(rng, 300), "reviews": generate_reviews(rng, 40)}


def compute_library_records(events):
    """Round the library's records as the outputs do. `last_ts`, which the library lacks, comes from the oracle."""
    labor = Labor(events["applications"], events["reviews"])
    oracle_workers = compute_labor_scores(events["applications"])["worker-scores"]
    workers = labor.workers()
    for worker in workers:
        worker["rating"] = np.round(worker["rating"], 2)
        worker["hire_score"] = np.round(worker["hire_score"], 3)
        worker["skills"] = {skill: np.round(rating, 2) for skill, rating in worker["skills"].items()}
        if worker["stars"] is not None:
            worker["stars"] = round_statistic(worker["stars"])
        worker["last_ts"] = None
        if oracle_worker := oracle_workers.get((worker["market"], worker["worker_id"])):
            [worker["last_ts"]] = format_timestamps(np.array([oracle_worker["last_ts"]]))
    skill_weights = [
        {"market": market, "skill": skill, "weight": round_statistic(weight)}
        for market in {worker["market"] for worker in workers}
        for skill, weight in labor.skill_weights(market).items()
    ]
    return {"worker-scores": workers, "skill-weights": skill_weights}


CASE = DomainCase(generate_events, compute_library_records=compute_library_records)
