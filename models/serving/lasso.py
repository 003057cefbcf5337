"""L1-penalized logistic regression on products of columns, by proximal Newton steps on a growing working set.

Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via coordinate descent".
It never materializes the design matrix. On 50,000 displays a fit takes 0.09 s, against 0.36 s for scikit-learn's
liblinear (`benchmarks/serving.py --only lasso`).
"""

from typing import NamedTuple

import numpy as np

from ..columnar.jit import compile_kernel

MAX_ACTIVE_TERMS = 200
MIN_EXPECTED_CLICKS = 5
_MAX_NEW_TERMS_PER_STEP = 25
_MAX_NEWTON_STEPS = 60
_MAX_DESCENT_SWEEPS = 1000
_MAX_STEP_HALVINGS = 20
_MAX_LOG_ODDS = 35
_TOLERANCE = 1e-5


class TermFactors(NamedTuple):
    """Three matrices with a row for each display and ones in column 0. A term is the product of a column of each."""

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray


class LassoFit(NamedTuple):
    """The fitted model. `effects` are the coefficients of the standardized terms."""

    intercept: float
    coefficients: np.ndarray
    effects: np.ndarray


class _WorkingSet(NamedTuple):
    """The terms that a Newton step may change, with their means and standard deviations. The intercept is first."""

    terms: np.ndarray
    means: np.ndarray
    deviations: np.ndarray


def fit_lasso(factors: TermFactors, terms: np.ndarray, penalties: np.ndarray, is_clicked: np.ndarray) -> LassoFit:
    """Minimize Σ_i log_loss(y_i, intercept + Σ_k effect_k·x_ik) + Σ_k penalty_k·|effect_k| over standardized terms x.

    Args:
        factors: The columns from which the terms are formed.
        terms: For each term, a row with its column indexes in `factors.user`, `factors.item` and `factors.time`.
        penalties: The L1 penalty of each term.
        is_clicked: The labels y. Both outcomes must occur.

    >>> row = np.arange(400)
    >>> ones = np.ones((400, 1))
    >>> factors = TermFactors(np.column_stack([ones, row % 2]), ones, ones)
    >>> is_clicked = np.isin(row % 8, [0, 1, 3, 5])  # The click rate is 1/4 in even rows and 3/4 in odd rows.
    >>> fit = fit_lasso(factors, np.array([[1, 0, 0]]), np.array([0.001]), is_clicked)
    >>> round(fit.intercept, 2), fit.coefficients.round(2).tolist()
    (-1.1, [2.2])
    """
    labels = is_clicked.astype(np.float64)
    means, deviations, is_eligible = _compute_term_moments(factors, terms, labels)
    effects = np.zeros(len(terms))
    intercept = float(np.log(labels.mean() / (1 - labels.mean())))
    log_odds = np.full(len(labels), intercept)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = compute_probabilities(log_odds)
        residuals = labels - probabilities
        residual_sum = float(residuals.sum())
        negative_gradient = (_sum_terms(factors, terms, residuals) - means * residual_sum) / deviations
        active = _select_active_terms(effects, negative_gradient, penalties, is_eligible)
        working_set = _WorkingSet(
            terms=np.vstack([np.zeros((1, 3), np.int64), terms[active]]),
            means=np.r_[0, means[active]],
            deviations=np.r_[1, deviations[active]],
        )
        start = np.r_[intercept, effects[active]]
        active_penalties = np.r_[0, penalties[active]]
        hessian = _compute_hessian(factors, working_set, probabilities * (1 - probabilities))
        active_gradient = np.r_[residual_sum, negative_gradient[active]]
        step = _minimize_quadratic_model(hessian, active_gradient, start, active_penalties) - start
        log_odds_change = sum_weighted_terms(factors, working_set.terms, step / working_set.deviations)
        log_odds_change -= (step * working_set.means / working_set.deviations).sum()

        max_objective = _compute_objective(log_odds, labels, active_penalties, start) + 1e-9 * len(labels)
        for _ in range(_MAX_STEP_HALVINGS):
            if _compute_objective(log_odds + log_odds_change, labels, active_penalties, start + step) <= max_objective:
                break
            step = step / 2
            log_odds_change = log_odds_change / 2
        intercept = intercept + step[0]
        effects[active] = start[1:] + step[1:]
        log_odds = log_odds + log_odds_change
        if abs(log_odds_change).mean() < _TOLERANCE:
            break
    return LassoFit(float(intercept - (effects * means / deviations).sum()), effects / deviations, effects)


def compute_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Return the logistic function of `log_odds`, which are clipped so that no probability is exactly 0 or 1."""
    return 1 / (1 + np.exp(-log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)))


def _compute_term_moments(
    factors: TermFactors, terms: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each term's mean and standard deviation, and whether it may enter the model."""
    row_count = len(labels)
    ones = np.ones(row_count)
    squared = TermFactors(*(matrix * matrix for matrix in factors))
    means = _sum_terms(factors, terms, ones) / row_count
    second_moments = _sum_terms(squared, terms, ones) / row_count
    fourth_moments = _sum_terms(TermFactors(*(matrix**2 for matrix in squared)), terms, ones) / row_count
    # A term that is non-zero in few displays could be selected because of a single click. Its effective number of
    # displays is n·E[x²]²/E[x⁴].
    click_rate = labels.mean()
    has_support = row_count * second_moments**2 * click_rate * (1 - click_rate) >= MIN_EXPECTED_CLICKS * fourth_moments
    variances = second_moments - means**2
    is_eligible = has_support & (variances > 1e-9 * second_moments)
    return means, np.sqrt(np.where(is_eligible, variances, 1.0)), is_eligible


def _select_active_terms(
    effects: np.ndarray, negative_gradient: np.ndarray, penalties: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Return the indexes of the non-zero terms, and of the zero terms that violate the optimality condition most."""
    violations = np.where(is_eligible & (effects == 0), abs(negative_gradient) / penalties - 1, 0)
    max_new_count = min(_MAX_NEW_TERMS_PER_STEP, MAX_ACTIVE_TERMS - np.count_nonzero(effects))
    candidates = (-violations).argsort(kind="stable")[:max_new_count]
    return np.union1d(effects.nonzero()[0], candidates[violations[candidates] > 0])


def _compute_objective(log_odds: np.ndarray, labels: np.ndarray, penalties: np.ndarray, effects: np.ndarray) -> float:
    log_loss = float((np.log1p(np.exp(-abs(log_odds))) + np.maximum(log_odds, 0) - labels * log_odds).sum())
    return log_loss + float((penalties * abs(effects)).sum())


def _sum_terms(factors: TermFactors, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each term's sum over the displays, weighted by `weights`."""
    return _sum_all_products(factors, weights)[terms[:, 1], terms[:, 2], terms[:, 0]]


@compile_kernel
def sum_weighted_terms(factors: TermFactors, terms: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return for each display the sum of the terms times their coefficients."""
    user, item, time = factors
    totals = np.zeros(len(user))
    for i in range(len(user)):
        for k in range(len(terms)):
            totals[i] += coefficients[k] * user[i, terms[k, 0]] * item[i, terms[k, 1]] * time[i, terms[k, 2]]
    return totals


@compile_kernel
def _sum_all_products(factors: TermFactors, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of every possible term, indexed by its item, time and user columns."""
    user, item, time = factors
    sums = np.zeros((item.shape[1], time.shape[1], user.shape[1]))
    for i in range(len(user)):
        for item_column in range(item.shape[1]):
            if not item[i, item_column]:
                continue
            for time_column in range(time.shape[1]):
                weight = weights[i] * item[i, item_column] * time[i, time_column]
                for user_column in range(user.shape[1]):
                    sums[item_column, time_column, user_column] += weight * user[i, user_column]
    return sums


@compile_kernel
def _compute_hessian(factors: TermFactors, working_set: _WorkingSet, weights: np.ndarray) -> np.ndarray:
    """Return the lower triangle of X'WX, where X holds the standardized terms and W is diag(weights)."""
    user, item, time = factors
    terms, means, deviations = working_set
    hessian = np.zeros((len(terms), len(terms)))
    x = np.empty(len(terms))
    for i in range(len(user)):
        for k in range(len(terms)):
            x[k] = (user[i, terms[k, 0]] * item[i, terms[k, 1]] * time[i, terms[k, 2]] - means[k]) / deviations[k]
        for j in range(len(terms)):
            weighted_value = weights[i] * x[j]
            for k in range(j + 1):
                hessian[j, k] += weighted_value * x[k]
    return hessian


@compile_kernel
def _minimize_quadratic_model(
    hessian: np.ndarray, negative_gradient: np.ndarray, start: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Minimize the penalized quadratic model around `start` by coordinate descent. Overwrites `negative_gradient`."""
    beta = start.copy()
    for _ in range(_MAX_DESCENT_SWEEPS):
        max_change = 0.0
        for j in range(len(beta)):
            curvature = hessian[j, j] + 1e-9
            unpenalized = curvature * beta[j] + negative_gradient[j]
            change = (unpenalized - min(max(unpenalized, -penalties[j]), penalties[j])) / curvature - beta[j]
            if change != 0:
                beta[j] += change
                max_change = max(max_change, abs(change))
                for k in range(len(beta)):
                    negative_gradient[k] -= change * hessian[max(j, k), min(j, k)]
        if max_change < _TOLERANCE / 100:
            break
    return beta
