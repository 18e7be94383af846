"""The paired permutation test, and Holm's correction."""

from collections.abc import Mapping

import numpy as np

from sgs.fusion.outputs import Float64Array

LEVELS_PER_CHANGE = 16  # A typical change is rounded to about this many units, or more.
MIN_LEVELS = 384  # The least standard deviation of the sum, in units.
DEVIATIONS = 20  # The width of the computed distribution. Its tails beyond hold under 1e-21.
MIN_P_VALUE = 1e-10  # Smaller values are lost in the Fourier transform's rounding errors.


def compute_sign_flip_p_value(changes: Float64Array) -> float:
    """Return the probability that `changes`, with random signs, sum to at least as far from 0.

    Swapping two systems' outputs on one news item flips the sign of that item's change, so this is
    the two-sided p-value of the permutation test. The changes are rounded to integers, whose sum's
    distribution is then computed, not sampled: the test is valid for any number of changes.
    """
    magnitudes = np.abs(changes)
    order = np.argsort(magnitudes, kind="stable")
    order = order[magnitudes[order] > 1e-9 * magnitudes.max(initial=0)]  # Not rounding errors.
    if not len(order):
        return 1.0
    units = _round_to_units(magnitudes[order])
    observed = abs(int(np.sign(changes[order]) @ units))
    size = 1 << int(DEVIATIONS * np.linalg.norm(units)).bit_length()
    angles = 2 * np.pi * np.fft.rfftfreq(size)
    spectrum = np.ones(len(angles))
    for value, count in zip(*np.unique_counts(units), strict=True):
        # The characteristic function soon vanishes at most frequencies.
        active = np.flatnonzero(np.abs(spectrum) > 1e-20)
        spectrum[active] *= np.cos(value * angles[active]) ** count
    tail = np.fft.irfft(spectrum)[observed : size // 2].sum()
    return min(max(round(2 * float(tail), 11), MIN_P_VALUE), 1.0)


def adjust_p_values(p_values: Mapping[str, float]) -> dict[str, float]:
    """Apply Holm's correction to one family of tests."""
    adjusted, largest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        largest = adjusted[name] = min(max(largest, (len(p_values) - rank) * p_values[name]), 1)
    return adjusted


def _round_to_units(magnitudes: Float64Array) -> Float64Array:
    """Round ascending `magnitudes` to whole multiples of one unit, whatever their signs were."""
    levels = max(LEVELS_PER_CHANGE * len(magnitudes) ** 0.5, MIN_LEVELS)
    unit = np.linalg.norm(magnitudes) / levels
    if magnitudes[0] > unit:  # Changes of whole rows or tokens then keep their exact ratios.
        unit = magnitudes[0] / (6 * np.ceil(magnitudes[0] / unit / 6))
    # Carrying each remainder forward keeps the total of many small changes.
    return np.diff(np.rint(np.cumsum(magnitudes / unit)), prepend=0)
