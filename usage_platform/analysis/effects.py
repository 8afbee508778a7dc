"""The statistics of an experiment: differences between branches, and whether their sizes are as planned."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from usage_platform.analysis.numbering import Integers
from usage_platform.tables.cohorts import wilson_interval

Floats = NDArray[np.float64]

# With fewer users, fitting a slope costs more precision than it gains.
MIN_USERS_TO_ADJUST = 30


class Effect(NamedTuple):
    total: int
    mean: float | None
    # From branch 0, with a 95% interval.
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None


def effects(
    values: Floats, branches: Integers, count: int, earlier: list[Floats], is_share: bool
) -> list[Effect]:
    """Compares the users' values in each of `count` branches with those in branch 0.

    The interval is Welch's, and for a share Newcombe's. What is known of the users from `earlier` is
    regressed out (CUPED), and the interval shrinks as the standard error does.
    """
    sizes = np.bincount(branches, minlength=count)

    def means_of(column: Floats) -> Floats:
        return np.asarray(np.bincount(branches, column, count) / sizes.clip(min=1))

    means = means_of(values)
    deviations = values - means.take(branches)
    # The variance of each branch's mean.
    spreads = means_of(deviations**2) / (sizes - 1).clip(min=1)
    is_adjusted = bool(earlier) and len(values) >= MIN_USERS_TO_ADJUST
    if is_adjusted:
        earlier_means = np.array([means_of(column) for column in earlier])
        centred = np.array(earlier)
        centred -= earlier_means.take(branches, axis=1)
        influence = np.linalg.pinv(centred @ centred.T, hermitian=True) @ centred
        slopes = influence @ deviations
        # HC2: the fit leans towards an outlier, whose residual therefore understates its noise.
        leverage = (1 / sizes.clip(min=1)).take(branches) + np.einsum("ij,ij->j", centred, influence)
        noise = (deviations - slopes @ centred) ** 2 / (1 - leverage).clip(min=1e-9)
        # The adjusted difference is a weighted sum of the values. These sums give its variance for any pair.
        weighted = influence * noise
        own_noise = means_of(noise) / sizes.clip(min=1)
        shared_noise, slope_noise = np.array([means_of(row) for row in weighted]), weighted @ influence.T

    found = []
    for branch, (size, mean) in enumerate(zip(sizes.tolist(), means.tolist(), strict=True)):
        if not (branch and size and sizes[0]):
            found.append(Effect(size, mean if size else None))
            continue
        pair = [branch, 0]
        difference, variance, scale = mean - means[0], spreads[pair].sum(), 1.0
        if is_adjusted and variance:
            imbalance = earlier_means[:, branch] - earlier_means[:, 0]
            difference -= slopes @ imbalance
            shared = shared_noise[:, branch] - shared_noise[:, 0]
            adjusted = own_noise[pair].sum() + imbalance @ (slope_noise @ imbalance - 2 * shared)
            scale = np.sqrt(max(adjusted, 0) / variance)
        margins = _newcombe(means[pair], sizes[pair]) if is_share else _welch(spreads[pair], sizes[pair])
        found.append(
            Effect(size, mean, float(difference), *(float(difference + scale * each) for each in margins))
        )
    return found


def mismatch_chance(sizes: list[int], shares: list[float]) -> float:
    """The chance of sizes at least this far from the planned shares, by the chi-squared test."""
    from scipy.special import chdtrc

    expected = np.array(shares) / sum(shares) * sum(sizes)
    return float(chdtrc(len(sizes) - 1, ((np.array(sizes) - expected) ** 2 / expected).sum()))


def _welch(spreads: Floats, sizes: Integers) -> list[float]:
    """How far the interval's ends lie from the difference. Values that do not vary give no interval."""
    from scipy.special import stdtrit

    if sizes.min() < 2 or not spreads.any():
        return []
    freedom = spreads.sum() ** 2 / (spreads**2 / (sizes - 1)).sum()
    margin = stdtrit(freedom, 0.975) * np.sqrt(spreads.sum())
    return [-margin, margin]


def _newcombe(shares: Floats, sizes: Integers) -> list[float]:
    """The same for two shares, from their Wilson intervals."""
    low, high = wilson_interval(pl.lit(pl.Series(shares * sizes)), pl.lit(pl.Series(sizes)))
    ends = pl.select(low=low, high=high)
    below, above = shares - ends["low"].to_numpy(), ends["high"].to_numpy() - shares
    return [-np.hypot(below[0], above[1]), np.hypot(above[0], below[1])]
