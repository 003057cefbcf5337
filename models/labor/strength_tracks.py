"""The hire model's Bayesian updates of each worker's strength and of each employer's trust.

A track is a Gaussian estimate of a worker's strength, with mean μ and variance v. A job gives each applicant the
gradient g and the curvature h of its log likelihood at the strengths s = r × μ, where r is the employer's trust:

    v_new = 1 / (1/v + r² × h)
    μ += v_new × r × g
    v = min(v_new + drift, max variance)

The slow and the fast track use the cascade likelihood, and the duel track uses pairwise comparisons. A greater drift
makes a track forget faster.
"""

import numpy as np

from ..columnar.jit import Scalar, compile_kernel
from .action_resolution import HIRE, IGNORE, INTERVIEW, SHORTLIST

TRACK_COUNT = 3
_SLOW_TRACK = 0
_DUEL_TRACK = 2
MAX_VARIANCES = (0.3, 1.0, 2.0)
"""For the slow, the fast and the duel track. They are also the initial variances."""
_DRIFTS_PER_JOB = (0.0, 0.1, 0.03)

_CASCADE_STAGES = ((HIRE, 2.0), (INTERVIEW, 1.7), (SHORTLIST, 1.0), (IGNORE, 0.2))
"""Each stage's level, and the weight of its evidence."""
_DUEL_WEIGHT_PER_JOB = 8
_DUEL_VARIANCE_DAMPING = 0.3

SCRATCH_ROW_COUNT = 5
"""The rows of the `scratch` buffer, which needs a column for each applicant."""


@compile_kernel
def update_tracks(applicants: np.ndarray, levels: np.ndarray, trust: float, scratch: np.ndarray) -> None:
    """Update the `mean` and `variance` of each row of `applicants` in place, from one job's `levels`."""
    strengths = scratch[0]
    gradients = scratch[1]
    curvatures = scratch[2]
    variances = scratch[4]
    for track in range(TRACK_COUNT):
        for i in range(len(applicants)):
            strengths[i] = trust * applicants[i]["mean"][track]
            variances[i] = applicants[i]["variance"][track]
            gradients[i] = 0.0
            curvatures[i] = 0.0
        if track == _DUEL_TRACK:
            _add_duel_evidence(strengths, variances, levels, gradients, curvatures)
        else:
            _add_cascade_evidence(strengths, levels, gradients, curvatures, scratch[3])
        for i in range(len(applicants)):
            posterior_variance = 1 / (1 / variances[i] + trust * trust * curvatures[i])
            applicants[i]["mean"][track] += posterior_variance * trust * gradients[i]
            applicants[i]["variance"][track] = min(posterior_variance + _DRIFTS_PER_JOB[track], MAX_VARIANCES[track])


@compile_kernel
def update_employer_trust(employer: Scalar, applicants: np.ndarray, levels: np.ndarray, scratch: np.ndarray) -> None:
    """Update `rho` and `precision` of `employer` by one Newton step on the cascade at the strengths rho × μ_slow."""
    strengths = scratch[0]
    gradients = scratch[1]
    curvatures = scratch[2]
    job_mean = 0.0
    for i in range(len(applicants)):
        strengths[i] = employer["rho"] * applicants[i]["mean"][_SLOW_TRACK]
        gradients[i] = 0.0
        curvatures[i] = 0.0
        job_mean += applicants[i]["mean"][_SLOW_TRACK] / len(applicants)
    _add_cascade_evidence(strengths, levels, gradients, curvatures, scratch[3])
    trust_gradient = 0.0
    for i in range(len(applicants)):
        deviation = applicants[i]["mean"][_SLOW_TRACK] - job_mean
        employer["precision"] += curvatures[i] * deviation * deviation
        trust_gradient += gradients[i] * deviation
    employer["rho"] += trust_gradient / employer["precision"]


@compile_kernel
def compute_pool_softmax(strengths: np.ndarray, levels: np.ndarray, max_level: Scalar, chances: np.ndarray) -> None:
    """Write to `chances` the softmax of `strengths` over the applicants at or below `max_level`. The others get 0.

    >>> chances = np.empty(3)
    >>> compute_pool_softmax(np.zeros(3), np.array([HIRE, SHORTLIST, IGNORE]), SHORTLIST, chances)
    >>> chances.tolist()
    [0.0, 0.5, 0.5]
    """
    max_strength = -np.inf
    for i in range(len(levels)):
        if levels[i] <= max_level:
            max_strength = max(max_strength, strengths[i])
    total = 0.0
    for i in range(len(levels)):
        chances[i] = np.exp(strengths[i] - max_strength) if levels[i] <= max_level else 0.0
        total += chances[i]
    for i in range(len(levels)):
        chances[i] /= total


@compile_kernel
def _add_cascade_evidence(
    strengths: np.ndarray, levels: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray, chances: np.ndarray
) -> None:
    """Add the evidence that, at each stage, the applicants at its level were selected from all at or below it."""
    for level, weight in _CASCADE_STAGES:
        selected_count = 0
        pool_size = 0
        for i in range(len(levels)):
            selected_count += levels[i] == level
            pool_size += levels[i] <= level
        if 0 < selected_count < pool_size:
            compute_pool_softmax(strengths, levels, level, chances)
            for i in range(len(levels)):
                gradients[i] += weight * ((levels[i] == level) - selected_count * chances[i])
                curvatures[i] += weight * selected_count * chances[i] * (1 - chances[i])


@compile_kernel
def _add_duel_evidence(
    strengths: np.ndarray, variances: np.ndarray, levels: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray
) -> None:
    """Add the evidence of each pair with different levels, damped by the variances of their strengths."""
    weight = _DUEL_WEIGHT_PER_JOB / len(levels)
    for winner in range(len(levels)):
        for loser in range(len(levels)):
            if levels[winner] > levels[loser]:
                damping = 1 / np.sqrt(1 + _DUEL_VARIANCE_DAMPING * (variances[winner] + variances[loser]))
                win_chance = 1 / (1 + np.exp(damping * (strengths[loser] - strengths[winner])))
                gradient = weight * damping * (1 - win_chance)
                curvature = weight * damping * damping * win_chance * (1 - win_chance)
                gradients[winner] += gradient
                gradients[loser] -= gradient
                curvatures[winner] += curvature
                curvatures[loser] += curvature
