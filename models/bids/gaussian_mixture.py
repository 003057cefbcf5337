"""Fits Gaussian mixtures to a histogram by weighted expectation-maximisation (EM). The result is deterministic.

    density(x) = Σ weight × exp(−(x − mean)² / (2σ²)) / σ
    BIC = (3 × components − 1) × ln(count) − 2 × Σ ln density(x)

The constant factor 1/√(2π) is omitted. Inside the kernels, `parameters` is an array with a column for each component,
and the rows weight, mean and σ.

>>> fits = fit_mixtures(np.array([0.0, 0.01, 1.0, 1.01]), np.array([50, 50, 50, 50]))
>>> sorted(min(fits, key=lambda fit: fit.bic).means.round(3).tolist())
[0.005, 1.005]
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..columnar.jit import Scalar, compile_kernel

MAX_COMPONENTS = 6
MIN_SIGMA = 0.02
_MAX_SIZES_WITHOUT_IMPROVEMENT = 3
_MAX_EM_STEPS = 300
# EM stops once a step adds less than either of these to the log likelihood.
_MIN_TOTAL_GAIN = 0.05
_MIN_GAIN_PER_OBSERVATION = 1e-4
_INSERTED_SIGMA = 0.1
_INSERTION_RADIUS = 0.105
_MAX_EXPONENT = 32.0
_MIN_RELATIVE_DENSITY = math.exp(-_MAX_EXPONENT)
"""Beyond 8σ a component's density is constant, so that no observation has a likelihood of 0."""

_WEIGHT = 0
_MEAN = 1
_SIGMA = 2


class GaussianMixtureFit(NamedTuple):
    """A fitted mixture, with an element for each component in each array."""

    bic: float
    weights: np.ndarray
    means: np.ndarray
    sigmas: np.ndarray


class _MixtureWorkspace(NamedTuple):
    """The histogram and the buffers of EM, by bin."""

    centers: np.ndarray
    shares: np.ndarray
    component_densities: np.ndarray
    """By component and bin."""
    densities: np.ndarray


def fit_mixtures(centers: np.ndarray, counts: np.ndarray) -> Iterator[GaussianMixtureFit]:
    """Yield fits with 1, 2, … components to the ascending bin `centers`, until three sizes have not lowered the BIC.

    Each size above 1 is fitted from two initialisations. The first gives each component an equal share of the
    histogram, and can miss small clusters. The second adds a component where the previous best fit is worst.
    """
    total_count = float(counts.sum())
    bin_count = len(centers)
    workspace = _MixtureWorkspace(
        centers, counts / total_count, np.empty((MAX_COMPONENTS, bin_count)), np.empty(bin_count)
    )
    tolerance = max(_MIN_TOTAL_GAIN / total_count, _MIN_GAIN_PER_OBSERVATION)
    previous_parameters = np.empty((3, 0))
    best_bic = math.inf
    best_size = 0
    for size in range(1, min(MAX_COMPONENTS, bin_count) + 1):
        candidates = np.empty((min(size, 2), 3, size))
        _initialize_by_quantiles(workspace, candidates[0])
        if size > 1:
            candidates[1, :, :-1] = previous_parameters
            _insert_component(workspace, candidates[1])
        penalty = (3 * size - 1) * math.log(total_count)
        bics = [penalty - 2 * total_count * _run_em(workspace, parameters, tolerance) for parameters in candidates]
        for bic, parameters in zip(bics, candidates, strict=True):
            yield GaussianMixtureFit(bic, parameters[_WEIGHT], parameters[_MEAN], parameters[_SIGMA])
        previous_parameters = candidates[bics.index(min(bics))]
        if min(bics) < best_bic:
            best_bic = min(bics)
            best_size = size
        if size - best_size == _MAX_SIZES_WITHOUT_IMPROVEMENT:
            return


@compile_kernel
def _initialize_by_quantiles(workspace: _MixtureWorkspace, parameters: np.ndarray) -> None:
    """Fit each component to an equal, contiguous share of the histogram."""
    size = parameters.shape[1]
    share_below = 0.0
    for i in range(len(workspace.centers)):
        share_through = share_below + workspace.shares[i]
        for k in range(size):
            overlap = min(share_through, (k + 1) / size) - max(share_below, k / size)
            workspace.component_densities[k, i] = max(0.0, overlap)
        workspace.densities[i] = workspace.shares[i]
        share_below = share_through
    _update_parameters(workspace, parameters)


@compile_kernel
def _compute_densities(workspace: _MixtureWorkspace, parameters: np.ndarray) -> Scalar:
    """Run the E step: write the densities of `workspace`, and return the mean log likelihood."""
    centers = workspace.centers
    for i in range(len(centers)):
        workspace.densities[i] = 0
    for k in range(parameters.shape[1]):
        peak = parameters[_WEIGHT, k] / parameters[_SIGMA, k]
        mean = parameters[_MEAN, k]
        half_precision = 0.5 / (parameters[_SIGMA, k] * parameters[_SIGMA, k])
        for i in range(len(centers)):
            exponent = (centers[i] - mean) * (centers[i] - mean) * half_precision
            relative_density = np.exp(-exponent) if exponent < _MAX_EXPONENT else _MIN_RELATIVE_DENSITY
            workspace.component_densities[k, i] = peak * relative_density
            workspace.densities[i] += workspace.component_densities[k, i]
    log_likelihood = 0.0
    for i in range(len(centers)):
        log_likelihood += workspace.shares[i] * np.log(workspace.densities[i])
    return log_likelihood


@compile_kernel
def _update_parameters(workspace: _MixtureWorkspace, parameters: np.ndarray) -> None:
    """Run the M step: fit each component to its responsibilities. This overwrites `workspace.densities`."""
    centers = workspace.centers
    for i in range(len(centers)):
        workspace.densities[i] = workspace.shares[i] / workspace.densities[i]
    for k in range(parameters.shape[1]):
        weight = 1e-300  # An empty component must not divide by 0.
        first_moment = 0.0
        second_moment = 0.0
        for i in range(len(centers)):
            responsibility = workspace.component_densities[k, i] * workspace.densities[i]
            weight += responsibility
            first_moment += responsibility * centers[i]
            second_moment += responsibility * centers[i] * centers[i]
        mean = first_moment / weight
        parameters[_WEIGHT, k] = weight
        parameters[_MEAN, k] = mean
        parameters[_SIGMA, k] = np.sqrt(max(second_moment / weight - mean * mean, MIN_SIGMA * MIN_SIGMA))


@compile_kernel
def _run_em(workspace: _MixtureWorkspace, parameters: np.ndarray, tolerance: float) -> Scalar:
    """Improve `parameters` in place until a step gains less than `tolerance`. Return the mean log likelihood."""
    log_likelihood = _compute_densities(workspace, parameters)
    for _ in range(_MAX_EM_STEPS):
        _update_parameters(workspace, parameters)
        previous = log_likelihood
        log_likelihood = _compute_densities(workspace, parameters)
        if log_likelihood - previous < tolerance:
            break
    return log_likelihood


@compile_kernel
def _insert_component(workspace: _MixtureWorkspace, parameters: np.ndarray) -> None:
    """Center the last component on the window of bins whose share most exceeds what the other components predict."""
    centers = workspace.centers
    last = parameters.shape[1] - 1
    max_deviance = -np.inf
    window_start = 0
    window_stop = 0
    observed = 0.0
    for i in range(len(centers)):
        while window_stop < len(centers) and centers[window_stop] < centers[i] + _INSERTION_RADIUS:
            observed += workspace.shares[window_stop]
            window_stop += 1
        while centers[window_start] < centers[i] - _INSERTION_RADIUS:
            observed -= workspace.shares[window_start]
            window_start += 1
        expected = _MIN_RELATIVE_DENSITY
        for k in range(last):
            offset = centers[i] - parameters[_MEAN, k]
            scale = parameters[_SIGMA, k] * math.sqrt(2)
            erf_range = math.erf((offset + _INSERTION_RADIUS) / scale) - math.erf((offset - _INSERTION_RADIUS) / scale)
            expected += parameters[_WEIGHT, k] * erf_range / 2
        deviance = observed * np.log(observed / expected) - observed + expected if observed > expected else 0.0
        if deviance > max_deviance:
            max_deviance = deviance
            parameters[_WEIGHT, last] = observed / 2
            parameters[_MEAN, last] = centers[i]
            parameters[_SIGMA, last] = _INSERTED_SIGMA
    for k in range(last):
        parameters[_WEIGHT, k] *= 1 - parameters[_WEIGHT, last]
