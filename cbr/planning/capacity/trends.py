"""Forecast weekly series, such as each team's arrivals, without taking noise for a trend.

A series is a level that may drift and slope, with noise on top. The forecast averages over several
sizes of each, weighted by how well they explain the series (Bayesian model averaging).
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from cbr.data.columns import Floats

# Standard deviations for each week, as shares of the series' mean.
DRIFTS = (0, 0.03, 0.08, 0.2, 0.4)
SLOPES = (0, 0.015, 0.05)
JITTERS = (0, 0.05, 0.1, 0.2, 0.4, 0.8)  # noise beyond that of counting
STEADY_PRIOR = 0.9  # the chance that there is no drift, and likewise no slope
DAMPING = 0.9  # of the slope, for each week ahead
_LEVEL_VARIANCE = 4.0  # of the prior for the level, so wide that the data decide
_WIDEST = 1.0  # the largest standard deviation of a forecast's logarithm


class WeeklyForecast(NamedTuple):
    """The expected values as [series, week], and the spreads of their logarithms.

    Attributes:
        lasting: The uncertainty of the level, which all weeks share.
        weekly: The variation from one week to the next.
    """

    mean: Floats
    lasting: Floats
    weekly: Floats

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draw one course of every series."""
        shift = self.lasting * rng.normal(size=(len(self.mean), 1))
        shift += self.weekly * rng.normal(size=self.mean.shape)
        return np.asarray(self.mean * np.exp(shift - (self.lasting**2 + self.weekly**2) / 2))


def forecast_weeks(values: Floats, variance: Floats, weeks: int) -> WeeklyForecast:
    """Forecast each row of `values`, whose entries have the sampling `variance` of their row."""
    scale = np.maximum(values.mean(axis=1, keepdims=True), 1e-9)
    past, noise = values / scale - 1, np.maximum(variance[:, None] / scale**2, 1e-6)
    count, ahead = values.shape[1], np.arange(1, weeks + 1)
    time = np.append(np.arange(count), count - 1 + ahead)
    sloped = np.append(np.arange(count), count - 1 + np.cumsum(DAMPING**ahead)) - count / 2

    models = []
    for drift, slope in product(DRIFTS, SLOPES):
        covariance = _LEVEL_VARIANCE + drift**2 * np.minimum.outer(time, time)
        covariance = covariance + slope**2 * np.outer(sloped, sloped)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance[:count, :count])
        rotated, cross = past @ eigenvectors, covariance[count:, :count] @ eigenvectors
        prior = _prior(drift, DRIFTS) * _prior(slope, SLOPES)
        for jitter in JITTERS:
            total = np.maximum(eigenvalues, 0) + noise + jitter**2
            log_evidence = np.log(prior) - (rotated**2 / total + np.log(total)).sum(axis=1) / 2
            level_variance = covariance.diagonal()[count:] - (1 / total) @ (cross**2).T
            models.append((log_evidence, (rotated / total) @ cross.T, level_variance, jitter**2))

    log_evidences, means, level_variances, jitters = map(np.array, zip(*models, strict=True))
    weights = np.exp(log_evidences - log_evidences.max(axis=0))[:, :, None]
    weights /= weights.sum(axis=0)
    mean = (weights * means).sum(axis=0)
    level_variance = (weights * (level_variances + (means - mean) ** 2)).sum(axis=0)
    jitter = (weights * jitters[:, None, None]).sum(axis=0)
    level = np.maximum(1 + mean, 0)
    lasting, weekly = (
        np.sqrt(np.log1p(np.maximum(relative_variance, 0) / np.maximum(level, 0.1) ** 2)).clip(
            0, _WIDEST
        )
        for relative_variance in (level_variance, jitter)
    )
    return WeeklyForecast(level * scale * values.any(axis=1, keepdims=True), lasting, weekly)


def _prior(size: float, sizes: tuple[float, ...]) -> float:
    """Return the prior chance of one size of drift or slope."""
    return (1 - STEADY_PRIOR) / (len(sizes) - 1) if size else STEADY_PRIOR
