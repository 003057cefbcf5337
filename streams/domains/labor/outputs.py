"""The output topics of the labor domain, and how a market's scores become their records."""

from functools import partial

import numpy as np

from ....models.labor.market import Market
from ....models.labor.output_records import (
    EMPLOYER_WEIGHT_DECIMALS,
    HIRE_SCORE_DECIMALS,
    IMPORTANCE_DECIMALS,
    RATING_DECIMALS,
    STARS_SIGNIFICANT_DIGITS,
    EmployerScore,
    JobScore,
    SkillWeight,
    WorkerScore,
)
from ....models.labor.workerrank import INITIAL_RATING, compute_employer_weights
from ....models.schema.timestamp_parser import format_timestamps
from ....models.stats.rounding import round_decimals, round_significant
from ...engine.output_emitter import FieldValues, Output, OutputEmitter, create_id_formatter

MAX_PUBLISHED_SKILLS = 250
"""The limit on the skills in one `worker-scores` record, which must fit in a Kafka message."""

WORKER_SCORES = Output("worker-scores", WorkerScore, key_fields=("market", "worker_id"))
JOB_SCORES = Output("job-scores", JobScore, key_fields=("market", "job_id"))
EMPLOYER_SCORES = Output("employer-scores", EmployerScore, key_fields=("market", "employer_id"))
SKILL_WEIGHTS = Output("skill-weights", SkillWeight, key_fields=("market", "skill"))


def create_emitters(scope: str, market: Market) -> tuple[OutputEmitter, ...]:
    """Return the emitters of workers, employers and jobs, in the order of the result of `Market.update_scores`."""
    worker_formatters = {"last_ts": format_timestamps, "skills": partial(_format_skills, market)}
    job_formatters = {"employer_id": create_id_formatter(market.employer_ids)}
    return (
        OutputEmitter(WORKER_SCORES, scope, market.worker_ids, partial(_get_worker_values, market), worker_formatters),
        OutputEmitter(EMPLOYER_SCORES, scope, market.employer_ids, partial(_get_employer_values, market)),
        OutputEmitter(JOB_SCORES, scope, market.job_ids, partial(_get_job_values, market), job_formatters),
    )


def _get_worker_values(market: Market, codes: np.ndarray) -> FieldValues:
    workers = market.scores.workers.take(codes)
    return market.mask_known_workers(codes), {
        "rating": round_decimals(workers["rating"], RATING_DECIMALS),
        "hire_score": round_decimals(market.hire_model.compute_published_scores(codes), HIRE_SCORE_DECIMALS),
        "stars": round_significant(market.reviews.mean_stars[codes], STARS_SIGNIFICANT_DIGITS),
        # `_format_skills` turns the codes into ratings. The unpublished digest makes the emitter detect their changes.
        "skills": codes,
        "skills_digest": market.skill_profiles.digests.take(codes, mode="clip"),
        "jobs": workers["jobs"],
        "hires": workers["hires"],
        "last_ts": workers["last_ts"],
    }


def _format_skills(market: Market, codes: np.ndarray) -> list[dict[str, float]]:
    return [
        ratings if len(ratings) <= MAX_PUBLISHED_SKILLS else _truncate_skills(ratings)
        for ratings in market.list_skill_ratings(codes, RATING_DECIMALS)
    ]


def _truncate_skills(ratings: dict[str, float]) -> dict[str, float]:
    """Return the `MAX_PUBLISHED_SKILLS` ratings that are furthest from the initial rating, in order of name."""
    by_distance = sorted(ratings.items(), key=lambda item: -abs(item[1] - INITIAL_RATING))
    return dict(sorted(by_distance[:MAX_PUBLISHED_SKILLS]))


def _get_employer_values(market: Market, codes: np.ndarray) -> FieldValues:
    employers = market.scores.employers.take(codes)
    # Code 0 collects the jobs without an employer.
    has_record = (employers["jobs"] > 0) & (codes > 0)
    return has_record, {
        "weight": round_decimals(compute_employer_weights(employers), EMPLOYER_WEIGHT_DECIMALS),
        "jobs": employers["jobs"],
    }


def _get_job_values(market: Market, codes: np.ndarray) -> FieldValues:
    jobs = market.scores.jobs.take(codes)
    return jobs["applicants"] > 0, {
        "employer_id": jobs["employer"],
        "importance": round_decimals(jobs["importance"], IMPORTANCE_DECIMALS),
        "applicants": jobs["applicants"],
        "left_out": jobs["left_out"],
    }
