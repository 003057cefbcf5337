"""The oracle for skills, reviews, the collaborative filter, the hire model and the ranking measures.

Like `reference`, it is slow and direct and shares no code with marketrank. Applications are as there, with `skills` and
`worker_skills` as lists or None. A review is {"ts", "job_id", "worker_id", "stars"} with an optional "market".
"""

import json
import math
from collections import Counter, defaultdict
from itertools import combinations, product
from statistics import fmean

from oracles.reference import (
    DAY_MS,
    HIRE,
    K_FACTOR,
    compute_employer_weight,
    compute_importance,
    compute_points,
    compute_surplus,
    group_by,
    group_by_market,
    list_jobs_in_order,
)

TRACKS = {"slow": (0.3, 0.0), "fast": (1.0, 0.1), "duel": (2.0, 0.03)}
"""Each track's initial and maximum variance, and the drift that a job adds to the variance."""
STAGES = [(5, 2.0), (4, 1.7), (3, 1.0), (2, 0.2)]
"""The level and the weight of each stage of the cascade."""
START_THETA = (0.5, 0.2, 0.2, 0.2, 0.0)
FEATURES = range(len(START_THETA))


def compute_worker_scores(applications, reviews=(), erasures=()):
    """Return {(market, worker id): {"hire_score", "skills", "stars"}} for every worker with an action or a review."""
    all_events = [*applications, *reviews]
    applications = group_by_market(applications, erasures, all_events)
    reviews = group_by_market(reviews, erasures, all_events)
    result = {}
    for name in sorted(applications.keys() | reviews.keys()):
        market = MarketOracle(reviews.get(name, []))
        theta = START_THETA
        day = None
        for job in iter_detailed_jobs(applications.get(name, [])):
            if job["ts"] // DAY_MS != day:
                theta = market.model.theta
                day = job["ts"] // DAY_MS
            market.learn_job(job)
        for worker_id in sorted(market.ratings.keys() | market.reviews.keys()):
            result[name, worker_id] = {
                "hire_score": compute_dot_product(theta, market.model.compute_features(worker_id, trust=1.0)),
                "skills": {
                    skill: ratings[worker_id] for skill, ratings in market.skill_ratings.items() if worker_id in ratings
                },
                "stars": market.compute_mean_stars(worker_id),
            }
    return result


def compute_job_history(applications, reviews=(), *, includes_collaborative=True):
    """Return {market: its jobs in order}. A job's "seats" has each applicant's scores from before the job.

    Stars are as of the job's time, so a replaced review counts for the jobs before its replacement. Without
    `includes_collaborative`, the collaborative score is 0, which saves time that is quadratic in the employers.
    """
    reviews = group_by_market(reviews, ())
    result = defaultdict(list)
    for name, events in group_by_market(applications, ()).items():
        market = MarketOracle(reviews.get(name, []))
        for job in iter_detailed_jobs(events):
            applicants = market.score_applicants(job, includes_collaborative)
            skill_importances = market.learn_job(job)
            job_fields = {field: job[field] for field in ("job_id", "ts", "employer_id", "skills")}
            result[name].append(job_fields | {"skill_importances": skill_importances, "seats": applicants})
    return dict(result)


def compute_final_theta(applications):
    """Return {market: the hire model's weights after its last job}."""
    result = {}
    for name, events in group_by_market(applications, ()).items():
        model = HireModelOracle()
        for job in iter_detailed_jobs(events):
            model.learn_job(job["employer_id"], job["levels"])
        result[name] = model.theta
    return result


# Jobs and reviews


def iter_detailed_jobs(events):
    """Yield one market's jobs in order. "claims" has each applicant's `worker_skills`, or None if none were sent."""
    by_job = group_by(events, lambda event: event["job_id"])
    for ts, job_id, employer_id, actions_by_worker in list_jobs_in_order(events):
        by_worker = group_by(by_job[job_id], lambda event: event["worker_id"])
        yield {
            "job_id": job_id,
            "ts": ts,
            "employer_id": employer_id,
            "skills": find_newest_list(by_job[job_id], "skills") or [],
            "levels": {worker_id: level for worker_id, (level, _) in actions_by_worker.items()},
            "claims": {
                worker_id: find_newest_list(by_worker[worker_id], "worker_skills") for worker_id in actions_by_worker
            },
        }


def find_newest_list(events, field):
    """Return the sorted, distinct `field` of the event with the greatest (ts, compact JSON), or None if absent."""
    candidates = [(event["ts"], sorted(set(event[field]))) for event in events if event.get(field) is not None]
    if not candidates:
        return None
    return max(candidates, key=lambda pair: (pair[0], json.dumps(pair[1], separators=(",", ":"), ensure_ascii=False)))[
        1
    ]


def list_effective_stars(reviews):
    """Return the stars of the greatest (ts, stars) review for each job, given one worker's `reviews`."""
    by_job = group_by(reviews, lambda review: review["job_id"])
    return [max((review["ts"], review["stars"]) for review in job_reviews)[1] for job_reviews in by_job.values()]


# One market, job by job


class MarketOracle:
    """The state of every method in one market, updated job by job."""

    def __init__(self, reviews):
        self.reviews = group_by(reviews, lambda review: review["worker_id"])
        self.ratings = {}
        self.skill_ratings = defaultdict(dict)  # {skill: {worker id: rating}}
        self.importances = defaultdict(list)  # {employer id: the importance of each of their jobs}
        self.hires = defaultdict(Counter)  # {employer id: {every worker they acted on: times hired}}
        self.model = HireModelOracle()

    def score_applicants(self, job, includes_collaborative):
        """Return every method's score for each applicant of `job`, before learning from it."""
        trust = self.model.get_trust(job["employer_id"])
        similarities = self.compute_similarities(job["employer_id"]) if includes_collaborative else {}
        total = sum(similarities.values())
        applicants = []
        for worker_id, level in job["levels"].items():
            votes = sum(similarity * self.hires[other][worker_id] for other, similarity in similarities.items())
            applicants.append(
                {
                    "worker_id": worker_id,
                    "level": level,
                    "rating": self.ratings.get(worker_id, 1.0),
                    "hire_score": compute_dot_product(self.model.theta, self.model.compute_features(worker_id, trust)),
                    "skill_ratings": {skill: self.skill_ratings[skill].get(worker_id, 1.0) for skill in job["skills"]},
                    "stars": self.compute_mean_stars(worker_id, before=job["ts"]),
                    "collaborative": votes / total if total else 0.0,
                }
            )
        return applicants

    def learn_job(self, job):
        """Learn from a job, and return the importance of each of its skills."""
        employer_id = job["employer_id"]
        levels = job["levels"]
        claimed_skills = job["claims"]
        weight = compute_employer_weight(self.importances.get(employer_id, []))
        importance = play_games(self.ratings, levels, weight)
        skill_importances = {}
        for skill in job["skills"]:
            claimants = {
                w: level for w, level in levels.items() if claimed_skills[w] is None or skill in claimed_skills[w]
            }
            skill_importances[skill] = play_games(self.skill_ratings[skill], claimants, weight)
        if employer_id is not None:
            self.importances[employer_id].append(importance)
            for worker_id, level in levels.items():
                self.hires[employer_id][worker_id] += level == HIRE
        self.model.learn_job(employer_id, levels)
        return skill_importances

    def compute_mean_stars(self, worker_id, before=math.inf):
        effective_stars = list_effective_stars(
            [review for review in self.reviews.get(worker_id, []) if review["ts"] < before]
        )
        return fmean(effective_stars) if effective_stars else None

    def compute_similarities(self, employer_id):
        """Return the cosine similarity with each other employer that shares a worker with `employer_id`."""
        hires = self.hires.get(employer_id, {})
        return {
            other: compute_cosine(hires, other_hires)
            for other, other_hires in self.hires.items()
            if other != employer_id and not hires.keys().isdisjoint(other_hires.keys())
        }


def play_games(ratings, levels, weight):
    """Update `ratings` by one round of WorkerRank, and return the round's importance."""
    before = {worker_id: ratings.setdefault(worker_id, 1.0) for worker_id in levels}
    if len(levels) > 1:
        for worker_id in levels:
            ratings[worker_id] += K_FACTOR / (len(levels) - 1) * weight * compute_surplus(worker_id, levels, before)
    return compute_importance(levels, before)


def compute_cosine(hire_counts, other_hire_counts):
    """Return the cosine of two employers' "ever hired" indicators, over the workers that both acted on."""
    shared_ids = hire_counts.keys() & other_hire_counts.keys()
    hired_ids = {worker_id for worker_id in shared_ids if hire_counts[worker_id]}
    other_hired_ids = {worker_id for worker_id in shared_ids if other_hire_counts[worker_id]}
    if not hired_ids or not other_hired_ids:
        return 0.0
    return len(hired_ids & other_hired_ids) / math.sqrt(len(hired_ids) * len(other_hired_ids))


# The hire model


def create_worker():
    variances = {track: start for track, (start, _) in TRACKS.items()}
    return {"mean": dict.fromkeys(TRACKS, 0.0), "variance": variances, "H": 0.0, "X": 0.0, "N": 0}


class HireModelOracle:
    """The hire model, with the symbols of docs/labor.md. A worker's H, X and N are hires, expected hires and jobs."""

    def __init__(self):
        self.workers = defaultdict(create_worker)
        self.employers = defaultdict(lambda: {"rho": 1.0, "precision": 20.0})
        self.theta = START_THETA
        self.a = [[4.0 * (i == j) for j in FEATURES] for i in FEATURES]

    def get_trust(self, employer_id):
        return 1.0 if employer_id is None else min(max(self.employers[employer_id]["rho"], 0.0), 1.5)

    def compute_features(self, worker_id, trust):
        worker = self.workers[worker_id]
        x = [*worker["mean"].values(), math.log((1 + worker["H"]) / (1 + worker["X"])), 1 / (1 + worker["N"])]
        return [max(trust, 0.1) * value for value in x]

    def learn_job(self, employer_id, levels_by_worker):
        levels = list(levels_by_worker.values())
        if len(set(levels)) < 2:
            return
        workers = [self.workers[worker_id] for worker_id in levels_by_worker]
        r = self.get_trust(employer_id)
        if HIRE in levels:
            self.update_theta([self.compute_features(worker_id, r) for worker_id in levels_by_worker], levels)
        if employer_id is not None:
            update_employer(self.employers[employer_id], [worker["mean"]["slow"] for worker in workers], levels)
        for track in TRACKS:
            update_track(track, workers, levels, r)
        for worker, level in zip(workers, levels, strict=True):
            worker["H"] = 0.97 * worker["H"] + r * (level == HIRE)
            worker["X"] = 0.97 * worker["X"] + r * levels.count(HIRE) / len(levels)
            worker["N"] += 1

    def update_theta(self, xs, levels):
        p = compute_softmax([compute_dot_product(self.theta, x) for x in xs])
        centre = [compute_dot_product(p, [x[i] for x in xs]) for i in FEATURES]
        ds = [[x[i] - centre[i] for i in FEATURES] for x in xs]
        for i, j in product(FEATURES, FEATURES):
            self.a[i][j] = 0.999 * self.a[i][j] + 0.004 * (i == j) + compute_dot_product(p, [d[i] * d[j] for d in ds])
        hires = [d for d, level in zip(ds, levels, strict=True) if level == HIRE]
        step = solve_linear_system(self.a, [fmean(d[i] for d in hires) for i in FEATURES])
        step_divisor = max(1.0, max(map(abs, step)) / 0.1)
        *clipped, unclipped = (self.theta[i] + step[i] / step_divisor for i in FEATURES)
        self.theta = (*(max(weight, 0.0) for weight in clipped), unclipped)


def update_employer(employer, slow, levels):
    gradients, hessians = compute_cascade_derivatives([employer["rho"] * mean for mean in slow], levels)
    centre = fmean(slow)
    e = [mean - centre for mean in slow]
    employer["precision"] += compute_dot_product(hessians, [value**2 for value in e])
    employer["rho"] += compute_dot_product(gradients, e) / employer["precision"]


def update_track(track, workers, levels, r):
    max_variance, drift = TRACKS[track]
    s = [r * worker["mean"][track] for worker in workers]
    v = [worker["variance"][track] for worker in workers]
    gradients, hessians = (
        compute_duel_derivatives(s, v, levels) if track == "duel" else compute_cascade_derivatives(s, levels)
    )
    for i, worker in enumerate(workers):
        posterior_variance = 1 / (1 / v[i] + r**2 * hessians[i])
        worker["mean"][track] += posterior_variance * r * gradients[i]
        worker["variance"][track] = min(posterior_variance + drift, max_variance)


def compute_cascade_derivatives(s, levels):
    """Return the gradient and the negated Hessian diagonal of the cascade's log-likelihood at the strengths `s`."""
    gradients = [0.0] * len(s)
    hessians = [0.0] * len(s)
    for stage, weight in STAGES:
        pool = [i for i, level in enumerate(levels) if level <= stage]
        m = levels.count(stage)
        if m in (0, len(pool)):
            continue
        for i, p in zip(pool, compute_softmax([s[i] for i in pool]), strict=True):
            gradients[i] += weight * ((levels[i] == stage) - m * p)
            hessians[i] += weight * m * p * (1 - p)
    return gradients, hessians


def compute_duel_derivatives(s, v, levels):
    """Return the same for the pairwise log-likelihood, given the strengths `s` and their variances `v`."""
    n = len(s)
    gradients = [0.0] * n
    hessians = [0.0] * n
    for i, k in product(range(n), repeat=2):
        if levels[i] > levels[k]:
            a = 1 / math.sqrt(1 + 0.3 * (v[i] + v[k]))
            p, _ = compute_softmax([a * s[i], a * s[k]])
            gradients[i] += 8 / n * a * (1 - p)
            gradients[k] -= 8 / n * a * (1 - p)
            hessians[i] += 8 / n * a**2 * p * (1 - p)
            hessians[k] += 8 / n * a**2 * p * (1 - p)
    return gradients, hessians


def compute_dot_product(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def compute_softmax(values):
    max_value = max(values)
    powers = [math.exp(value - max_value) for value in values]
    total = sum(powers)
    return [power / total for power in powers]


def solve_linear_system(matrix, vector):
    """Solve by Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix."""
    rows = [[*row, value] for row, value in zip(matrix, vector, strict=True)]
    for i in range(len(rows)):
        unit = [value / rows[i][i] for value in rows[i]]
        rows = [[value - row[i] * u for value, u in zip(row, unit, strict=True)] for row in rows]
        rows[i] = unit
    return [row[-1] for row in rows]


# Measures of one job's ranking


def compute_average_precision(scores, hired, k=None):
    """Return the mean over every order of tied scores. With `k`, only the first k ranks count. It needs a hire."""
    ties = group_by(zip(scores, hired, strict=True), lambda applicant: applicant[0])
    choices = []
    first_rank = 1
    for _, tied in sorted(ties.items(), reverse=True):
        # Each choice of ranks for a tie's hires represents equally many orders.
        choices.append(combinations(range(first_rank, first_rank + len(tied)), sum(bool(hire) for _, hire in tied)))
        first_rank += len(tied)
    k = len(scores) if k is None else k
    precisions = []
    for order in product(*choices):
        ranks = [rank for chosen in order for rank in chosen]
        precision_sum = sum(hires / rank for hires, rank in enumerate(ranks, start=1) if rank <= k)
        precisions.append(precision_sum / min(k, len(ranks)))
    return fmean(precisions)


def compute_auc(scores, hired):
    """Return the share of (hire, non-hire) pairs that are correctly ordered, a tie counting half. It needs a pair."""
    applicants = list(zip(scores, hired, strict=True))
    pairs = product([score for score, hire in applicants if hire], [score for score, hire in applicants if not hire])
    return fmean(compute_points(hired_score, other_score) for hired_score, other_score in pairs)
