"""A search space in NNI's format, over a pipeline's keys."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel

from dossel.config.loading import section_within
from dossel.errors import InputError, suggest
from dossel.tuning.ranges import Range

type Draws = dict[str, float]
"""By dimension: the position of a choice's option, or where a range lies between 0 and 1."""
type Dimension = Choice | Numeric

MOST_GRID_POINTS = 10_000
_MOST_DIMENSIONS = 200


@dataclass(frozen=True)
class Numeric:
    name: str
    """Unique in the space, unlike the key."""
    key: str
    range: Range


@dataclass(frozen=True)
class Option:
    fixed: dict[str, Any]
    dimensions: list[Dimension]


@dataclass(frozen=True)
class Choice:
    name: str
    options: list[Option]


@dataclass(frozen=True)
class Space:
    whole: Option

    @classmethod
    def of(cls, content: Any, schema: type[BaseModel], origin: str) -> Self:
        if isinstance(content, Mapping) and "searchSpace" in content:  # an experiment's file
            content = content["searchSpace"]
        try:
            if not isinstance(content, Mapping):
                raise ValueError("it holds no mapping.")
            space = cls(_option(content, "", "", schema))
            if not 0 < len(space.dimensions()) <= _MOST_DIMENSIONS:
                raise ValueError(f"it must vary 1 to {_MOST_DIMENSIONS} keys.")
        except ValueError as error:
            example = '{"train.lr": {"_type": "loguniform", "_value": [0.0001, 0.01]}}'
            raise InputError(f"{origin}: {error} An entry looks like {example}.") from None
        return space

    def options(self) -> list[Option]:
        found = [self.whole]
        for option in found:
            found += [
                o for one in option.dimensions if isinstance(one, Choice) for o in one.options
            ]
        return found

    def dimensions(self) -> list[Dimension]:
        return [one for option in self.options() for one in option.dimensions]

    def keys(self) -> set[str]:
        numeric = {one.key for one in self.dimensions() if isinstance(one, Numeric)}
        return numeric.union(*(option.fixed for option in self.options()))

    def draw(self, pick: Callable[[Dimension], float]) -> Draws:
        """Asks only for the dimensions that the options picked so far lead to."""
        draws, waiting = {}, list(self.whole.dimensions)
        for one in waiting:
            draws[one.name] = pick(one)
            if isinstance(one, Choice):
                waiting += one.options[int(draws[one.name])].dimensions
        return draws

    def settings(self, draws: Draws) -> dict[str, Any]:
        """By pipeline key."""
        found, chosen = dict[str, Any](), [self.whole]
        for option in chosen:
            found |= option.fixed
            for one in option.dimensions:
                if isinstance(one, Choice):
                    chosen.append(one.options[int(draws[one.name])])
                else:
                    found[one.key] = one.range.at(draws[one.name])
        return found

    def grid(self) -> list[Draws] | None:
        """Every point. None where they are too many, or a range has no steps."""
        if any(isinstance(one, Numeric) and not one.range.steps() for one in self.dimensions()):
            return None
        points = list(islice(_points(self.whole.dimensions), MOST_GRID_POINTS + 1))
        return points if len(points) <= MOST_GRID_POINTS else None


def _points(dimensions: Sequence[Dimension]) -> Iterator[Draws]:
    if not dimensions:
        yield {}
        return
    first, *rest = dimensions
    branches: list[tuple[float, list[Dimension]]]
    if isinstance(first, Choice):
        branches = [(n, option.dimensions) for n, option in enumerate(first.options)]
    else:
        branches = [(draw, []) for draw in first.range.steps() or ()]
    for draw, inner in branches:
        yield from ({first.name: draw} | others for others in _points([*inner, *rest]))


def _option(
    entries: Mapping[str, Any], place: str, section: str, schema: type[BaseModel]
) -> Option:
    """A key without a dot lies in `section`."""
    fixed, dimensions = dict[str, Any](), list[Dimension]()
    for given, entry in entries.items():
        key = given if "." in given or not section else f"{section}.{given}"
        name, varies = place + key, isinstance(entry, Mapping) and {"_type", "_value"} & set(entry)
        if not varies:
            _check_key(key, schema)
            if isinstance(entry, Mapping) and _section_at(key, schema):
                inner = _option(entry, place, key, schema)
                fixed, dimensions = fixed | inner.fixed, dimensions + inner.dimensions
            else:
                fixed[key] = entry
            continue
        kind, values = str(entry.get("_type")).strip().lower(), entry.get("_value")
        if set(entry) != {"_type", "_value"} or not isinstance(values, list | tuple) or not values:
            raise ValueError(f"{name} needs a _type, and a list as its _value.")
        if kind == "choice":
            options = [_choice(key, one, f"{name}/{n}/", schema) for n, one in enumerate(values)]
            dimensions.append(Choice(name, options))
            continue
        _check_key(key, schema)
        try:
            dimensions.append(Numeric(name, key, Range.of(kind, values)))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return Option(fixed, dimensions)


def _choice(key: str, value: Any, place: str, schema: type[BaseModel]) -> Option:
    """`_name` is the key's value, or the `name` in its section. Under a label it is just one."""
    if not (isinstance(value, Mapping) and "_name" in value):
        _check_key(key, schema)
        if isinstance(value, Mapping) and _section_at(key, schema):
            return _option(value, place, key, schema)
        return Option({key: value}, [])
    entries = {name: entry for name, entry in value.items() if name != "_name"}
    if inner := _section_at(key, schema):
        named = {"name": value["_name"]} if "name" in inner.model_fields else {}
        return _option(named | entries, place, key, schema)
    named = {key: value["_name"]} if "." in key else {}
    return _option(named | entries, place, key.rpartition(".")[0], schema)


def _section_at(key: str, schema: type[BaseModel]) -> type[BaseModel] | None:
    section: type[BaseModel] | None = schema
    for step in key.split("."):
        field = section.model_fields.get(step) if section else None
        section = section_within(field.annotation) if field else None
    return section


def _check_key(key: str, schema: type[BaseModel]) -> None:
    """Loading a pipeline checks the steps after the first."""
    if key.partition(".")[0] not in schema.model_fields:
        sections = ((name, _section_at(name, schema)) for name in schema.model_fields)
        known = [f"{name}.{inner}" for name, one in sections if one for inner in one.model_fields]
        raise ValueError(f"'{key}' is no key of the pipeline. {suggest(key, known)}")
