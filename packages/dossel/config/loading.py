"""Reads a pipeline, applies overrides, and words what is wrong with it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import ScalarNode

from dossel.config.chips import ChipPipeline
from dossel.config.schema import Document, Pipeline
from dossel.errors import InputError, suggest, without_credentials

type Settings = Mapping[str, Any] | str | os.PathLike[str]
type PipelineSource = Pipeline | ChipPipeline | Settings

MAX_FILE_BYTES = 8 * 2**20
MAX_VALUES = 1_000_000
MAX_NESTING = 16


class _TextConstructor(SafeConstructor):
    """Leaves scalars as typed, for the schema to convert: site 227_065 is not 227065."""

    def construct_text(self, node: ScalarNode) -> str:
        """Python spells YAML's .nan and .inf without the dot."""
        return re.sub(r"(?i)\.(nan|inf)$", r"\1", self.construct_scalar(node))


for _tag in ("int", "float", "bool", "timestamp"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _TextConstructor.construct_text)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    yaml = YAML(typ="safe")
    yaml.Constructor = _TextConstructor
    try:
        return _expand(yaml.load(text), iter(range(MAX_VALUES)))
    except (YAMLError, TypeError) as error:
        raise InputError(
            f"{origin} is not valid YAML: {error}\n"
            "Save it as UTF-8. Indent with plain spaces, not tabs or no-break ones, and put one "
            "after each colon. Put 'single quotes' around values that hold * \\ [ ] or { }."
        ) from None
    except RecursionError:
        raise InputError(
            f"{origin} holds over {MAX_VALUES:,} values or {MAX_NESTING} levels. "
            "Look for an anchor that refers to itself, or split the pipeline."
        ) from None


def _expand(value: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Copy what anchors share, so that an override changes one place only."""
    if depth > MAX_NESTING or next(budget, None) is None:
        raise RecursionError
    if isinstance(value, Mapping):
        return {key: _expand(item, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expand(item, budget, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def load_pipeline(
    source: PipelineSource, overrides: Mapping[str, Any] | None = None
) -> Pipeline | ChipPipeline:
    """Check a pipeline, given as a YAML file, a mapping or a `Pipeline`.

    `overrides` replaces values by key path, as in `{"data.sites.0.split": "val"}`.
    Paths in a file are relative to that file, and those in a mapping to the working folder.
    """
    origin, folder, settings = _settings(source, overrides)
    top = _in_lower_case(settings)
    if "events" in top:
        raise InputError(f"{origin} has `events`, which only `dossel events` takes. Use that.")
    data = _in_lower_case(top.get("data"))
    of_chips = str(top.get("task")).strip().lower() in ("classification", "tagging")
    if "sites" not in data and (of_chips or "table" in data):
        return _checked(ChipPipeline, origin, folder, settings)
    return _checked(Pipeline, origin, folder, settings)


def _in_lower_case(section: object) -> dict[str, Any]:
    """So that a key in capitals is refused by the schema that it was meant for."""
    return {str(k).lower(): v for k, v in section.items()} if isinstance(section, dict) else {}


def load_sites(source: PipelineSource, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """For the commands that work on sites."""
    if isinstance(pipeline := load_pipeline(source, overrides), ChipPipeline):
        raise InputError(
            f"The pipeline {pipeline.name} has a table of chips, and this command needs sites. "
            "Give a pipeline with data.sites, or use `dossel run`."
        )
    return pipeline


def load_document[T: Document](
    schema: type[T], source: T | Settings, overrides: Mapping[str, Any] | None
) -> T:
    return _checked(schema, *_settings(source, overrides))


def _settings(
    source: Document | Settings, overrides: Mapping[str, Any] | None
) -> tuple[str, Path, dict[str, Any]]:
    if isinstance(source, Document):
        origin, folder, settings = "The pipeline", source.folder, source.model_dump()
    elif isinstance(source, Mapping):
        origin, folder = "The pipeline", Path.cwd()
        settings = _expand(source, iter(range(MAX_VALUES)))
    else:
        path = Path(source).expanduser()
        origin, folder, settings = str(source), path.parent, _read(path)
    for key, value in (overrides or {}).items():
        _override(settings, key, _expand(value, iter(range(MAX_VALUES))))
    return origin, folder, settings


def _checked[T: Document](
    schema: type[T], origin: str, folder: Path, settings: dict[str, Any]
) -> T:
    try:
        document = schema.model_validate(settings)
        return document.relative_to(folder / Path(document.root or "").expanduser())
    except ValidationError as error:
        # `Name` is both unknown and missing, and only the first tells the cause.
        found = sorted(error.errors(), key=lambda fault: fault["type"] == "extra_forbidden")
        by_key = {str(fault["loc"]).lower(): fault for fault in found}
        faults = "\n".join(f"  {_describe(schema, fault)}" for fault in list(by_key.values())[:10])
        raise InputError(without_credentials(f"{origin} needs mending:\n{faults}")) from None


def write_pipeline(pipeline: Document, path: Path) -> None:
    """Write every setting, defaults too."""
    YAML().dump(pipeline.model_dump(mode="json", exclude_none=True), path)


def write_runnable(pipeline: Document, path: Path, root: Path | None) -> None:
    """Write what differs from the defaults. With a `root`, the file runs from any folder."""
    settings = pipeline.model_dump(mode="json", exclude_defaults=True)
    YAML().dump(settings | ({"root": str(root)} if root else {}), path)


def read_yaml(path: Path, kind: str) -> Any:
    """JSON is YAML too. `kind` says what the file should be, as in "pipeline"."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {kind} {path}: {error.strerror}. Check the path."
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. Give the {kind}'s file.")
    return parse_yaml(content, str(path))


def _read(path: Path) -> dict[str, Any]:
    settings = read_yaml(path, "pipeline")
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no settings. A pipeline needs `name`, `task` and `data`.")
    # A section whose every line is commented out reads as null.
    return {key: value for key, value in settings.items() if value is not None}


def _override(settings: Any, key: str, value: Any) -> None:
    steps = key.split(".")
    for depth, step in enumerate(steps):
        place: str | int = step
        if isinstance(settings, list) and step.isdecimal() and int(step) < len(settings):
            place = int(step)
        elif not isinstance(settings, dict):
            holds = (
                f"a list; give a position from 0 to {len(settings) - 1}"
                if isinstance(settings, list)
                else "a single value; set it whole"
            )
            raise InputError(f"Cannot set {key}: {'.'.join(steps[:depth])} is {holds}.")
        if depth == len(steps) - 1:
            settings[place] = value
        elif isinstance(settings, dict) and settings.get(place) is None:
            settings[place] = {}
        settings = settings[place]


def _describe(schema: type[BaseModel], fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    match fault["type"]:
        case "extra_forbidden":
            *parents, wrong = fault["loc"]
            if (lower := str(wrong).lower()) in (keys := _keys_under(schema, parents)):
                return f"{key}: keys are in lower case. Write '{lower}'."
            if homes := _sections_with(schema, lower):
                return f"{key}: unknown key here. It belongs under {' or '.join(homes)}."
            return f"{key}: unknown key. {suggest(str(wrong), keys)}"
        case "missing":
            return f"{key}: this key is required. Add it."
        case "value_error":
            return f"{key}: {fault['ctx']['error']}.".removeprefix(": ")
        case "model_type":
            known = ", ".join(_keys_under(schema, list(fault["loc"])))
            return f"{key}: got {fault['input']!r:.80}. Give a mapping with keys from: {known}."
    return f"{key}: got {fault['input']!r:.80}. {fault['msg']}."


def section_within(annotation: Any) -> type[BaseModel] | None:
    """The section that a key holds, through any lists, mappings and options."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_within, get_args(annotation))), None)


def _sections_with(schema: type[BaseModel], key: str) -> list[str]:
    sections = {name: section_within(one.annotation) for name, one in schema.model_fields.items()}
    return [name for name, section in sections.items() if section and key in section.model_fields]


def _keys_under(section: type[BaseModel], parents: list[str | int]) -> list[str]:
    steps = iter(parents)
    for step in steps:
        if isinstance(step, str):
            annotation = section.model_fields[step].annotation
            section = section_within(annotation) or section
            if get_origin(annotation) is dict:
                next(steps, None)  # a name of the user's own
    return list(section.model_fields)
