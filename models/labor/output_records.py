"""The records that the labor domain publishes. docs/outputs.md describes their fields."""

from ..schema.output_record import OptionalTimestamp, OutputRecord

RATING_DECIMALS = 2
"""Also applies to the ratings in `skills`."""
HIRE_SCORE_DECIMALS = 3
STARS_SIGNIFICANT_DIGITS = 6
IMPORTANCE_DECIMALS = 3
EMPLOYER_WEIGHT_DECIMALS = 3


class WorkerScore(OutputRecord):
    """A record of `worker-scores`."""

    market: str
    worker_id: str
    rating: float
    hire_score: float
    jobs: int
    hires: int
    skills: dict[str, float]
    stars: float | None
    last_ts: OptionalTimestamp


class JobScore(OutputRecord):
    """A record of `job-scores`."""

    market: str
    job_id: str
    employer_id: str | None
    importance: float | None
    applicants: int
    left_out: int = 0


class EmployerScore(OutputRecord):
    """A record of `employer-scores`."""

    market: str
    employer_id: str
    weight: float
    jobs: int


class SkillWeight(OutputRecord):
    """A record of `skill-weights`."""

    market: str
    skill: str
    weight: float
