"""The labor backtest by brute force, on top of the reference models. It follows docs/evaluation.md."""

import math
from collections import defaultdict
from itertools import combinations
from statistics import fmean

import numpy as np

from oracles import reference, reference_labor
from oracles.reference import HIRE, SHORTLIST, group_by

TRAINING_SHARE = 0.4


class BacktestOracle:
    """The scores of every method for every job, and the inputs of each measure."""

    def __init__(self, applications, reviews):
        self._applications_by_market = reference.group_by_market(applications, ())
        self._reviews_by_market = reference.group_by_market(reviews, ())
        self.jobs_by_market = reference_labor.compute_job_history(applications, reviews)
        """Each job also has "hired", and "scores" by method, with an element for each applicant."""
        for jobs in self.jobs_by_market.values():
            _add_method_scores(jobs)
        self.tested_jobs = [
            (market, index, job)
            for market, jobs in self.jobs_by_market.items()
            for index, job in enumerate(jobs)
            if index >= _count_training_jobs(jobs) and _is_decided(job)
        ]

    def list_outcomes(self, method):
        """Return the scores and the hire flags of each tested job."""
        return [get_outcome(job, method) for _, _, job in self.tested_jobs]

    def compute_coverage(self, method):
        return fmean(
            _is_covered(method, self.jobs_by_market[market][:index], applicant)
            for market, index, job in self.tested_jobs
            for applicant in job["seats"]
        )

    def list_new_workers(self, method):
        """Return, for each worker who joined after training, the ms until their first score and the ms observed."""
        new_workers = []
        for market, jobs in self.jobs_by_market.items():
            events = self._applications_by_market[market]
            evidence_times = self._collect_evidence_times(market, method)
            last_ts = max(event["ts"] for event in events)
            for worker_id, worker_events in group_by(events, lambda event: event["worker_id"]).items():
                joined_ts = min(event["ts"] for event in worker_events)
                if joined_ts >= jobs[_count_training_jobs(jobs)]["ts"]:
                    first_score_ts = min(evidence_times[worker_id], default=math.inf)
                    new_workers.append((first_score_ts - joined_ts, last_ts - joined_ts))
        return new_workers

    def _collect_evidence_times(self, market, method):
        events = self._applications_by_market[market]
        actions_by_job = {job_id: actions for _, job_id, _, actions in reference.list_jobs_in_order(events)}
        claims_by_job = {job["job_id"]: job["claims"] for job in reference_labor.iter_detailed_jobs(events)}
        times = defaultdict(list)
        for job in self.jobs_by_market[market]:
            for applicant in job["seats"]:
                worker_id = applicant["worker_id"]
                claims = claims_by_job[job["job_id"]][worker_id]
                claims_required_skill = any(claims is None or skill in claims for skill in job["skills"])
                if _is_evidence(method, job, applicant) and (method != "skills" or claims_required_skill):
                    _, action_ts = actions_by_job[job["job_id"]][worker_id]
                    times[worker_id].append(max(job["ts"], action_ts))
        if method in ("stars", "hybrid"):
            for review in self._reviews_by_market[market]:
                times[review["worker_id"]].append(review["ts"])
        return times


def get_outcome(job, method):
    """Return the job's scores under `method`, rounded to the precision of ties, and its hire flags."""
    return [round(score, 9) for score in job["scores"][method]], job["hired"]


def compute_lift(applications, percent):
    """Return the lift of (score, is_hired) pairs. The last tie in the top `percent` counts in proportion."""
    top_size = len(applications) * percent / 100
    remaining = top_size
    top_hires = 0
    for _, tied in sorted(group_by(applications, lambda pair: pair[0]).items(), reverse=True):
        included = min(remaining, len(tied))
        top_hires += included * fmean(is_hired for _, is_hired in tied)
        remaining -= included
    return top_hires / top_size / fmean(is_hired for _, is_hired in applications)


def _count_training_jobs(jobs):
    return int(TRAINING_SHARE * len(jobs))


def _is_decided(job):
    return len({applicant["level"] == HIRE for applicant in job["seats"]}) == 2


def _add_method_scores(jobs):
    skill_weights = _fit_skill_weights(jobs[: _count_training_jobs(jobs)])
    unweighted_ratings = _iter_unweighted_ratings(jobs, lambda count: count - 1)
    literal_ratings = _iter_unweighted_ratings(jobs, lambda count: math.comb(count, 2))
    for job in jobs:
        applicants = job["seats"]
        ratings = [applicant["rating"] for applicant in applicants]
        stars = [-1 if applicant["stars"] is None else applicant["stars"] for applicant in applicants]
        mean_ranks = map(fmean, zip(_compute_mid_ranks(ratings), _compute_mid_ranks(stars), strict=True))
        job["hired"] = [applicant["level"] == HIRE for applicant in applicants]
        job["scores"] = {
            "hire_model": [applicant["hire_score"] for applicant in applicants],
            "workerrank": ratings,
            "unweighted": next(unweighted_ratings),
            "literal": next(literal_ratings),
            "skills": [_compute_skill_score(applicant, skill_weights) for applicant in applicants],
            "hybrid": [1 - (rank - 0.5) / len(applicants) for rank in mean_ranks],
            "stars": stars,
            "collaborative": [applicant["collaborative"] for applicant in applicants],
            "random": [0] * len(applicants),
        }


def _iter_unweighted_ratings(jobs, compute_k_divisor):
    """Yield each job's prior ratings, with every employer weight at 1."""
    ratings = defaultdict(lambda: 1.0)
    for job in jobs:
        levels = {applicant["worker_id"]: applicant["level"] for applicant in job["seats"]}
        prior_ratings = {worker_id: ratings[worker_id] for worker_id in levels}
        yield list(prior_ratings.values())
        if len(levels) > 1:
            k_factor = 32 / compute_k_divisor(len(levels))
            for worker_id in levels:
                ratings[worker_id] += k_factor * reference.compute_surplus(worker_id, levels, prior_ratings)


def fit_logistic_regression(applicants, skills):
    """Return the weight of each skill, by Newton's method with a unit L2 penalty on all but the intercept."""
    features = np.array(
        [[(applicant["skill_ratings"].get(skill, 1) - 1) / 100 for skill in skills] + [1] for applicant in applicants]
    )
    labels = np.array([applicant["level"] == HIRE for applicant in applicants])
    penalty = np.diag([1] * len(skills) + [0])
    weights = np.zeros(len(skills) + 1)
    for _ in range(20):
        chances = 1 / (1 + np.exp(-features @ weights))
        hessian = features.T * (chances * (1 - chances)) @ features + penalty
        weights += np.linalg.solve(hessian, features.T @ (labels - chances) - penalty @ weights)
    return dict(zip(skills, weights[:-1], strict=True))


def _fit_skill_weights(jobs):
    applicants = [applicant for job in jobs if _is_decided(job) and job["skills"] for applicant in job["seats"]]
    return {skill: max(weight, 0) for skill, weight in fit_logistic_regression(applicants, "ab").items()}


def _compute_skill_score(applicant, skill_weights):
    ratings = applicant["skill_ratings"]
    if not ratings:
        return applicant["rating"]
    weights = [skill_weights[skill] for skill in ratings]
    return fmean(ratings.values(), weights if any(weights) else None)


def _compute_mid_ranks(values):
    values = [round(value, 9) for value in values]
    return [sum(other > value for other in values) + (values.count(value) + 1) / 2 for value in values]


def _is_evidence(method, job, applicant):
    """Return whether `method` learns anything about `applicant` from `job`."""
    levels = [other["level"] for other in job["seats"]]
    if method == "hire_model":
        return len(set(levels)) > 1
    if method == "collaborative":
        return applicant["level"] == HIRE and job["employer_id"] is not None
    if method in ("stars", "random"):
        return False
    pairs = [pair for pair in combinations(levels, 2) if applicant["level"] in pair]
    return any(first != second or first >= SHORTLIST for first, second in pairs)


def _is_covered(method, earlier_jobs, applicant):
    if method == "collaborative":
        return applicant["collaborative"] > 0
    if method == "skills" and applicant["skill_ratings"]:
        return any(abs(rating - 1) > 1e-9 for rating in applicant["skill_ratings"].values())
    if method in ("stars", "hybrid") and applicant["stars"] is not None:
        return True
    return any(
        _is_evidence(method, job, earlier)
        for job in earlier_jobs
        for earlier in job["seats"]
        if earlier["worker_id"] == applicant["worker_id"]
    )
