"""Refuses a search space that does not fit its pipeline, before any trial runs."""

import random
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dossel.config.loading import load_pipeline
from dossel.errors import InputError, listing
from dossel.tuning.space import Choice, Dimension, Draws, Space
from dossel.workflows.common.stages import AnyPipeline
from dossel.workflows.tune.settings import heeded

_OF_THE_SPLITS = (
    *("sites", "classes", "holdout", "shared_ground", "pairs"),
    *("table", "label", "split", "where", "ignore", "missing", "latitude", "longitude"),
)
_FIXED = {
    **dict.fromkeys(
        ["name", "task", "root", "compute", "monitor", "probe"], "which holds for a whole sweep"
    ),
    "train.score": "which would rank trials by different scores",
    **{f"data.{key}": "which would score trials on different data" for key in _OF_THE_SPLITS},
}
_SAMPLES_FOR_EACH_VALUE = 12
_MOST_SAMPLES = 5000


def check_space(space: Space, pipeline: AnyPipeline, origin: str) -> None:
    for key in sorted(space.keys()):
        for fixed, reason in _FIXED.items():
            if f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}."):
                raise InputError(f"{origin} sets {key}, {reason}. Set it in the pipeline.")
    samples = _samples(space)
    _check_values(space, samples, pipeline, origin)
    _check_effects(map(space.settings, samples), pipeline, origin)


def _samples(space: Space) -> list[Draws]:
    chance = random.Random(0)

    def extreme(one: Dimension) -> float:
        if isinstance(one, Choice):
            return chance.randrange(len(one.options))
        return 0.5 if one.range.is_normal else chance.randrange(2)  # a normal range has no ends

    return [space.draw(extreme) for _ in range(min(_MOST_SAMPLES, 50 * len(space.options())))]


def _check_values(
    space: Space, samples: Iterable[Draws], pipeline: AnyPipeline, origin: str
) -> None:
    """A value is at fault only if no company suits it: some keys limit each other."""
    sound: set[tuple[str, float]] = set()
    faults: dict[tuple[str, float], list[InputError]] = {}
    for draws in samples:
        untried = set(draws.items()) - sound
        if not any(len(faults.get(value, ())) < _SAMPLES_FOR_EACH_VALUE for value in untried):
            continue
        try:
            load_pipeline(pipeline, space.settings(draws))
            sound |= untried
        except InputError as error:
            for value in untried:
                faults.setdefault(value, []).append(error)
    for value in sorted(faults.keys() - sound):
        fault = min(map(str, faults[value]), key=len).partition("\n")[2] or faults[value][0]
        raise InputError(f"{origin} leads to settings that cannot be:\n{fault}")


def _check_effects(samples: Iterable[dict[str, Any]], pipeline: AnyPipeline, origin: str) -> None:
    """A key may be idle on some of the models, but not on all."""
    idle, working = set[str](), set[str]()
    for settings in {repr(settings): settings for settings in samples}.values():
        with suppress(InputError):
            if settings.keys() - working:
                kept = heeded(pipeline, settings)
                idle |= settings.keys() - kept.keys()
                working |= kept.keys()
    if keys := sorted(idle - working):
        raise InputError(
            f"{origin} sets {listing(keys)}, with no effect on any model that it tries. Drop that."
        )
