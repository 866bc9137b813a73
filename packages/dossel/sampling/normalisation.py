"""Statistics that bring imagery to a common scale. docs/method.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.sampling.change import ClassChange, Values, drift, fit_changes, whitening

type Scope = Literal["global", "site", "date"]

# Cloud is bright, so the upper quarter of the values has no say.
_LOW, _CENTRE, _HIGH = 5, 25, 75
_KNEE = 0.4  # of the middle band's centre
_STRAIGHT = 1e-3
_FOLDS = 5
_MOST_POOLED_PIXELS = 200_000
_FAMILIAR_SHARE = 0.01  # low, as a scene may be nearly all cloud or water


class Packing(Protocol):
    """Physical values are `stored * scale + offset`."""

    @property
    def scale(self) -> float: ...
    @property
    def offset(self) -> float: ...


@dataclass(frozen=True)
class PixelSample:
    """Valid pixels drawn at random, in physical units, over pixel, band and date."""

    values: Values
    steps: Values
    """How far each is from the pixel beside it."""
    labels: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: NDArray[np.bool_] | slice) -> "PixelSample":
        return PixelSample(self.values[chosen], self.steps[chosen], self.labels[chosen])

    @classmethod
    def join(cls, samples: Sequence["PixelSample"]) -> Self:
        return cls(
            np.concatenate([sample.values for sample in samples]),
            np.concatenate([sample.steps for sample in samples]),
            np.concatenate([sample.labels for sample in samples]),
        )


@dataclass(frozen=True)
class Normalisation:
    """How a model's input is scaled. All lists are in physical units."""

    scope: Scope
    """`global`: by the training statistics. `site`, `date`: by those of each site, or each date."""
    centre: list[float]
    spread: list[float]
    least_contrast: list[float]
    """Each band's lowest ratio, in any training site, of spread to the step between neighbours."""
    class_ranges: list[list[list[list[float]]]]
    """Where each class lay in training: over class, low and high, band and date.

    Empty where the user chose the scope, which then holds for every site.
    """
    knees: list[float] | None = None
    """Above these, bands go on a logarithmic scale, where a difference of dates is their ratio.

    0 leaves a band straight.
    """
    changes: list[ClassChange] | None = None
    """With these, each site's dates are brought level with each other."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        changes: Any = saved["changes"] and [ClassChange(**change) for change in saved["changes"]]
        return cls(**saved | {"changes": changes})

    @classmethod
    def physical(cls, bands: int) -> Self:
        """For a model that takes its input as it is."""
        return cls("global", [0.0] * bands, [1.0] * bands, [0.0] * bands, [])

    def is_foreign(self, sample: PixelSample) -> bool:
        """Whether a site is on another scale than the training statistics can serve."""
        if self.scope != "global" or not self.class_ranges or not len(sample):
            return False
        familiar = np.zeros(len(sample), bool)
        for low, high in np.array(self.class_ranges):
            margin = (high - low) / 4
            inside = (sample.values >= low - margin) & (sample.values <= high + margin)
            familiar |= inside.all(axis=(1, 2))
        return bool(familiar.mean() < _FAMILIAR_SHARE)

    def statistics(self, sample: PixelSample) -> tuple[Values, Values]:
        """The centre and spread to use for a site, over band and date."""
        centre: Values = np.array(self.centre)[:, None]
        spread: Values = np.array(self.spread)[:, None]
        if len(sample) and (self.scope != "global" or self.is_foreign(sample)):
            centre, spread, step = _describe(sample, by_date=self.scope == "date")
            # In a site of unbroken forest the spread is mere noise. Stretching it to the usual
            # range would invent clearings, so the texture, which follows the gain, sets a floor.
            spread = np.maximum(spread, step * np.array(self.least_contrast)[:, None])
        shape = sample.values.shape[1:]
        return np.broadcast_to(centre, shape), np.broadcast_to(spread, shape)

    def levelled(self, sample: PixelSample) -> Values:
        """The sample as a network would get it, but for the last inverse sinh."""
        zero, gain, stretch, shift = self._curve(sample)
        return np.asarray(np.arcsinh((sample.values - zero) * gain) * stretch - shift)

    def scaling(self, sample: PixelSample, bands: Sequence[Packing]) -> NDArray[np.float32]:
        """Each channel's zero, gain, stretch, shift and least contrast.

        A stored value becomes asinh((stored - zero) * gain) * stretch - shift.
        """
        zero, gain, stretch, shift = self._curve(sample)
        scale, offset = np.array([[band.scale, band.offset] for band in bands]).T[..., None]
        contrast = np.array(self.least_contrast)[:, None]
        rows = np.broadcast_arrays((zero - offset) / scale, gain * scale, stretch, shift, contrast)
        return np.array(rows, np.float32).reshape(len(rows), -1)

    def _curve(self, sample: PixelSample) -> tuple[Values, Values, Values, Values]:
        """It passes through the centre, with a slope of one for each spread."""
        centre, spread = self.statistics(sample)
        knees = np.array(self.knees or [0.0])[:, None]
        divisors = np.where(knees > 0, knees, np.inf)
        bend = np.maximum(np.array(self.spread)[:, None] / divisors, _STRAIGHT)
        start = np.array(self.centre)[:, None] / divisors
        zero, gain = centre - start * spread / bend, bend / spread
        stretch = np.hypot(1, start) / bend
        shift = stretch * np.arcsinh(start)
        if self.changes is not None and len(sample):
            shift = shift + drift(np.arcsinh((sample.values - zero) * gain) * stretch, self.changes)
        return zero, gain, stretch, shift


def fit_to_dates(
    normalisation: Normalisation, training: Sequence[PixelSample]
) -> tuple[Normalisation, list[list[float]]]:
    """Add what several dates call for. Also return the whitening of their differences."""
    thinning = 1 + sum(map(len, training)) // _MOST_POOLED_PIXELS
    sites = [sample[::thinning] for sample in training]
    if normalisation.class_ranges:  # or the user chose the scaling
        if normalisation.scope == "global":
            normalisation = replace(normalisation, knees=_knees(normalisation, sites))
        values = [normalisation.levelled(sample) for sample in sites]
        changes = fit_changes(values, [sample.labels for sample in sites])
        normalisation = replace(normalisation, changes=changes)
    return normalisation, whitening(np.concatenate(list(map(normalisation.levelled, sites))))


def _knees(normalisation: Normalisation, sites: Sequence[PixelSample]) -> list[float]:
    """Noise and haze add about as much to a dark band as to a bright one, so bands share a knee."""
    centres = np.array(normalisation.centre)
    positive = np.percentile(PixelSample.join(sites).values, 1, axis=(0, 2)) > 0
    shared = _KNEE * np.median(centres[positive]) if positive.any() else 0
    return list(np.where(positive, np.clip(shared, centres / 10, 1.5 * centres), 0).tolist())


def _describe(sample: PixelSample, *, by_date: bool) -> tuple[Values, Values, Values]:
    """Centre, spread and typical step between neighbours. Shared statistics keep change visible."""
    axes = (0,) if by_date else (0, 2)
    values, steps = sample.values.astype(np.float64), sample.steps
    low, centre, high = np.percentile(values, [_LOW, _CENTRE, _HIGH], axis=axes, keepdims=True)
    spread = np.where(high > low, (high - low) / 2, values.std(axis=axes, keepdims=True))
    # Edges of fields and clouds are not texture.
    step = np.minimum(steps, np.percentile(steps, _HIGH, axis=axes, keepdims=True))
    return centre[0], np.where(spread > 0, spread, 1)[0], step.mean(axis=axes, keepdims=True)[0]


def fit_normalisation(
    training: Sequence[PixelSample],
    validation: Sequence[PixelSample],
    scope: Scope | Literal["auto"],
    stretched: bool,
) -> Normalisation:
    """Fit on one sample for each training site. Validation sites only help to choose the scope.

    With a single site there is nothing to compare, and `stretched` decides.
    """
    thinning = 1 + sum(map(len, [*training, *validation])) // _MOST_POOLED_PIXELS
    pooled = PixelSample.join([sample[::thinning] for sample in training])
    centre, spread, _ = _describe(pooled, by_date=False)
    contrasts = [
        np.divide(own_spread, step, out=np.zeros_like(own_spread), where=step > 0)
        for _, own_spread, step in (_describe(sample, by_date=False) for sample in training)
    ]
    # Unlabelled ground has a range too: where labels are sparse, it is most of what is familiar.
    ranges = [
        np.percentile(pooled.values[pooled.labels == label], [1, 99], axis=0).tolist()
        for label in np.unique(pooled.labels)
        if label != UNLABELLED or (pooled.labels == label).mean() > 0.5
    ]
    least_contrast = np.min(contrasts, axis=0)[:, 0].tolist()
    best = Normalisation(
        "global", centre[:, 0].tolist(), spread[:, 0].tolist(), least_contrast, ranges
    )
    if scope != "auto":
        return replace(best, scope=scope, class_ranges=[])
    sites = [sample[::thinning] for sample in [*training, *validation]]
    # Between calibrated dates, a site's gain cancels on the logarithmic scale.
    if len(sites) == 1 or (pooled.values.shape[2] > 1 and not stretched):
        return replace(best, scope="site") if stretched else best
    least_error = _transfer_error(best, sites)
    # Scaling dates apart distorts their difference, which only a stretch of each can justify.
    for rival in [replace(best, scope="site"), replace(best, scope="date")][: 1 + stretched]:
        # A site's own statistics carry risks, so they have to be clearly better.
        error = _transfer_error(rival, sites)
        if error < min(0.8 * least_error, least_error - 0.01):
            best, least_error = rival, error
    return best


def _transfer_error(normalisation: Normalisation, sites: Sequence[PixelSample]) -> float:
    """Mean class error of a linear discriminant on sites that it was not fitted to."""
    scaled = []
    for sample in sites:
        centre, spread = normalisation.statistics(sample)
        scaled.append(np.arcsinh((sample.values - centre) / spread).reshape(len(sample), -1))
    labels = np.concatenate([sample.labels for sample in sites])
    folds = np.repeat(np.arange(len(sites)) % _FOLDS, [len(sample) for sample in sites])
    known = labels != UNLABELLED
    pixels, labels, folds = np.concatenate(scaled)[known], labels[known], folds[known]
    wrong = np.ones(len(labels), bool)
    for fold in np.unique(folds):
        held = folds == fold
        if held.all():
            break
        classes, members = np.unique(labels[~held], return_inverse=True)
        fitted = pixels[~held]
        means = np.array([fitted[members == index].mean(axis=0) for index in range(len(classes))])
        scatter = np.atleast_2d(np.cov(fitted - means[members], rowvar=False, bias=True))
        weights = np.linalg.solve(scatter + 0.01 * np.eye(len(scatter)), means.T)
        scores = pixels[held] @ weights - (means.T * weights).sum(axis=0) / 2
        wrong[held] = classes[scores.argmax(axis=1)] != labels[held]
    return float(np.mean([wrong[labels == label].mean() for label in np.unique(labels)] or 1))
