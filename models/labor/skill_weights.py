"""Skill weights (algorithm 2 of the thesis), which measure how well each skill's rating predicts a hire.

They are the coefficients w of an L2-regularised logistic regression over the applications to decided jobs:

    P(hire) = σ(intercept + Σ w[skill] × (rating[skill] − 1) / 100)

The sum is over the skills that the job requires, and each rating is the one from before the job. For example, with a
weight of 0.7, 100 more points in a skill double the odds of a hire.
"""

import numpy as np

from ..columnar.id_interner import IdInterner
from .job_history import JobHistory
from .workerrank import INITIAL_RATING

MAX_TRAINING_JOBS = 50_000
"""Weights are fitted to at most this many of the newest jobs."""
_RATING_POINTS_PER_UNIT = 100


def fit_skill_weights(history: JobHistory, skill_names: IdInterner, end_index: int | None = None) -> np.ndarray:
    """Return the weight of each skill code, or NaN for a skill that no training job requires.

    Only the jobs before `end_index` in `history` are used, or all if it is None.
    """
    if end_index is None:
        end_index = len(history.job_codes)
    job_indexes = history.job_indexes
    entry_applications, entry_skills = history.list_skill_entries()
    is_in_range = (job_indexes < end_index) & (job_indexes >= end_index - MAX_TRAINING_JOBS)
    is_training_entry = (history.is_decided[job_indexes] & is_in_range)[entry_applications]
    weights = np.full(len(skill_names), np.nan)
    if not is_training_entry.any():
        return weights

    # Columns are ordered by skill name, because codes depend on the order in which events arrived.
    name_ranks = skill_names.get_sort_ranks()
    applications, rows = np.unique(entry_applications[is_training_entry], return_inverse=True)
    column_ranks, columns = np.unique(name_ranks[entry_skills[is_training_entry]], return_inverse=True)
    values = (history.skill_tournaments.prior_ratings[is_training_entry] - INITIAL_RATING) / _RATING_POINTS_PER_UNIT
    coefficients = _fit_logistic_regression(rows, columns, values, history.is_hired[applications])
    weights[name_ranks.argsort()[column_ranks]] = coefficients
    return weights


def _fit_logistic_regression(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the coefficients for the sparse matrix that has `values` at (`rows`, `columns`).

    The result is that of scikit-learn's `LogisticRegression`, whose import takes a second longer than scipy's.
    """
    from scipy.optimize import minimize
    from scipy.special import expit
    from threadpoolctl import threadpool_limits

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = parameters[:-1]
        intercept = parameters[-1]
        log_odds = np.bincount(rows, values * coefficients[columns]) + intercept
        errors = expit(log_odds) - labels
        gradient = np.append(np.bincount(columns, values * errors[rows]) + coefficients, errors.sum())
        loss = (np.logaddexp(0, log_odds) - labels * log_odds).sum() + coefficients @ coefficients / 2
        return loss / len(labels), gradient / len(labels)

    initial_parameters = np.zeros(columns.max() + 2)
    options = {"maxiter": 1000, "gtol": 1e-4, "ftol": 1e-14}
    with threadpool_limits(1):
        result = minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B", options=options)
    return result.x[:-1]
