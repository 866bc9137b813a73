"""Keys that would have no effect on a run. They are a sign of a misunderstanding.

What a section can tell by itself is refused as it is read. The rules here hold only for training,
so that a pipeline written for `run` serves `predict` and `cube build` as it is.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from dossel.config.chips import ChipModel, ChipPipeline, ChipTrain
from dossel.config.fitting import Fitting
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.config.schema import Holdout, Map, Model, Pipeline, Train
from dossel.config.values import Section
from dossel.errors import InputError
from dossel.progress import Progress

CHOOSING_THE_MODEL = ["model.name", "model.weights", "task", "data.image"]
_FOR_ALL_MODELS = {"name", "inputs", "majority"}
_FOR_ENCODERS = {"encoder", "pretrained", "weights"}
_FOR_PIXELS = {"window", "resize", "normalise", "brightness"}
_FOR_GRADIENTS = {*Fitting.model_fields, "loss", "augment"} - {"batch", "seed"}

type _Rule = tuple[str, Iterable[str], str]
"""A section, those of its keys that have no effect, and why."""


@dataclass(frozen=True)
class _Idle:
    key: str
    value: object
    default: object
    reason: str

    def __str__(self) -> str:
        value = "set" if isinstance(self.value, Section) else self.value
        return f"{self.key} is {value}, but has no effect {self.reason}. Remove it."


def load_for_run(
    source: PipelineSource, overrides: Mapping[str, Any] | None, *, progress: bool = False
) -> Pipeline | ChipPipeline:
    """As `load_pipeline`, but the file's keys that an override makes idle are set aside.

    So `model.name=forest` can be tried on a pipeline that was written for a network.
    """
    pipeline, given = load_pipeline(source, overrides), list(overrides or {})
    aside = [
        idle
        for causes, rules in _RULES
        if any(_within(key, causes) for key in given) or any(_within(key, given) for key in causes)
        for idle in _broken(pipeline, rules(pipeline))
        if not _within(idle.key, given)
    ]
    if not aside:
        return pipeline
    for reason in dict.fromkeys(idle.reason for idle in aside):
        keys = ", ".join(dict.fromkeys(idle.key for idle in aside if idle.reason == reason))
        Progress(show=progress).note(f"Set aside, for having no effect {reason}: {keys}")
    return load_pipeline(pipeline, {idle.key: idle.default for idle in aside})


def refuse_idle_keys(pipeline: Pipeline | ChipPipeline) -> None:
    found = (idle for _, rules in _RULES for idle in _broken(pipeline, rules(pipeline)))
    if faults := {idle.key: str(idle) for idle in found}:
        raise InputError("\n".join(faults.values()))


def refuse_idle(section: Section, keys: Collection[str], reason: str) -> None:
    """For what only a saved model can tell."""
    for idle in _changed(
        type(section).__name__.lower().removeprefix("chip"), section, keys, reason
    ):
        raise InputError(str(idle))


def _within(key: str, parents: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def _broken(pipeline: Pipeline | ChipPipeline, rules: Iterable[_Rule]) -> Iterator[_Idle]:
    for path, keys, reason in rules:
        section: Any = reduce(getattr, path.split("."), pipeline)
        yield from _changed(path, section, set(keys), reason)


def _changed(path: str, section: Section, keys: Collection[str], reason: str) -> Iterator[_Idle]:
    for key in section.changed():
        if key in keys:
            default = type(section).model_fields[key].default
            yield _Idle(f"{path}.{key}", getattr(section, key), default, reason)


def _of_the_model(pipeline: Pipeline | ChipPipeline) -> Iterator[_Rule]:
    """The registries bring torch, so they are asked only where a model is chosen."""
    if pipeline.model.weights:
        yield "model", ["pretrained"], "beside model.weights"
    if isinstance(pipeline, ChipPipeline):
        if pipeline.model.changed() or not pipeline.train.start_from:
            yield from _of_a_chip_model(pipeline)
    elif pipeline.task == "pretraining":
        yield "model", set(Model.model_fields) - _FOR_ENCODERS - {"inputs"}, "in pretraining"
        yield "train", ["loss", "augment", "start_from", "tolerance"], "in pretraining"
        yield "map", Map.model_fields, "in pretraining"
        yield "data", ["regions"], "in pretraining"
        yield "data.holdout", ["test"], "in pretraining"
    elif pipeline.model.changed() and not pipeline.train.start_from:
        yield from _of_a_pixel_model(pipeline.model)


def _of_a_pixel_model(model: Model) -> Iterator[_Rule]:
    from dossel.models.registry import family

    chosen, reason = family(model.name), f"on the model {model.name}"
    yield "model", set(Model.model_fields) - _FOR_ALL_MODELS - set(chosen.settings), reason
    if chosen.reads:
        yield "model", ["inputs"] * (model.inputs != list(chosen.reads)), reason
        yield "train", ["normalise"], reason
    if chosen.fitted:
        yield "map", ["flips"], reason
        sampled = "pixels" in chosen.settings  # from the windows that a network would get
        yield "train", _FOR_GRADIENTS if sampled else set(Train.model_fields) - {"seed"}, reason


def _of_a_chip_model(pipeline: ChipPipeline) -> Iterator[_Rule]:
    from dossel.models.chips.backbones import timm_name
    from dossel.models.chips.registry import CHIP_MODELS

    name, data, tagging = pipeline.model.name, pipeline.data, pipeline.task == "tagging"
    if name not in CHIP_MODELS:
        if not timm_name(name):
            return  # choosing the model says so
        yield "model", ["encoder"], f"as model.name is the backbone {name}"
    family = CHIP_MODELS.get(name, CHIP_MODELS["cnn"])
    heeded = {"name", "pretrained", "weights", *family.settings}
    yield "model", set(ChipModel.model_fields) - heeded, f"on the model {name}"
    if family.searched:
        idle = set(ChipTrain.model_fields) - _FOR_PIXELS - {"seed"}
        yield "train", idle, f"on {name}, which is fitted by a grid search"
    elif family.frozen and pipeline.train.augment != "none":
        yield "train", ["augment"], "on a frozen backbone, unlike `model.name: cnn`"
    if tagging:
        yield "train", ["score"], "in tagging, which is validated by F2"
    if tagging or not data.latitude:
        yield "model", ["nearest"], "in tagging" if tagging else "without data.latitude"
    if family.frozen and not data.image:
        yield "model", _FOR_ENCODERS, "without data.image"
        yield "train", _FOR_PIXELS, "without data.image"


def _of_the_data(pipeline: Pipeline | ChipPipeline) -> Iterator[_Rule]:
    if isinstance(pipeline, ChipPipeline):
        if pipeline.data.split or "all" not in pipeline.data.table:
            yield "data.holdout", ["test"], "where the table gives the splits"
        if "val" in pipeline.data.table:
            yield "data.holdout", ["val"], "beside a table for `val`"
        return
    data = pipeline.data
    if None not in (splits := {site.split for site in data.sites}):
        idle = Holdout.model_fields if "val" in splits else ["test"]
        yield "data.holdout", idle, "where every site has its `split`"
    if all(site.images for site in data.sites):
        yield "data", ["catalogue"], "where every site has `images`"
    pooled = data.composite.every or any(site.periods for site in data.sites)
    if not pooled and all(len(site.images or ()) == 1 for site in data.sites):
        yield "model", ["differences"], "with one date"


_RULES: list[tuple[list[str], Callable[[Pipeline | ChipPipeline], Iterator[_Rule]]]] = [
    (CHOOSING_THE_MODEL, _of_the_model),
    (["data.sites", "data.table", "data.split"], _of_the_data),
]
"""Each set of rules, after the keys that decide which of them hold."""
