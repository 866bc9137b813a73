"""What a trial's settings come to, where a sweep crosses models with keys that only some heed."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from dossel.config.loading import load_pipeline
from dossel.errors import InputError
from dossel.workflows.common.attempt import settings_of
from dossel.workflows.common.idle import CHOOSING_THE_MODEL, load_for_run
from dossel.workflows.common.stages import AnyPipeline


def heeded(pipeline: AnyPipeline, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that have no effect on the model that they choose."""
    asked = load_pipeline(pipeline, settings)
    used = load_for_run(
        asked, {key: settings[key] for key in CHOOSING_THE_MODEL if key in settings}
    )

    def stands(key: str) -> bool:
        value_in = attrgetter(".".join(key.split(".")[:2]))
        return bool(value_in(asked) == value_in(used))

    return {key: value for key, value in settings.items() if stands(key)}


def meaning(pipeline: AnyPipeline, settings: Mapping[str, Any]) -> object:
    """The same for all settings that would train the same model."""
    try:
        return settings_of(load_for_run(pipeline, heeded(pipeline, settings)))
    except InputError:  # its trial says why
        return dict(settings)
