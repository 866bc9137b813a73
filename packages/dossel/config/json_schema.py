"""The JSON Schema that gives editors completion, with the short forms that a pipeline may use."""

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from dossel.config.chips import ChipPipeline
from dossel.config.events import EventPipeline
from dossel.config.imagery import INDICES
from dossel.config.schema import Pipeline

SCHEMA_FILE = "dossel.schema.json"

# Dossel reads every scalar as text and converts it, where an editor reads 2020 as a number.
_SCALAR: JsonSchemaValue = {"type": ["string", "number", "boolean"]}
_SCALARS: JsonSchemaValue = {"type": "array", "items": _SCALAR}
_NUMBER = r"^\s*[-+]?([\d_]+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$|^[-+]?([nN]a[nN]|NAN|[iI]nf)$"
_TRUTHS = "true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0"


def _either(*forms: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": list(forms)}


def _in_any_case(*words: str) -> JsonSchemaValue:
    """JSON Schema's patterns have no flag for it."""
    spelt = (re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}


def _any_case(full: JsonSchemaValue) -> JsonSchemaValue:
    if "anyOf" in full:
        return _either(*map(_any_case, full["anyOf"]))
    words = full.get("enum") or [full.get("const")]
    return _either(full, _in_any_case(*words)) if all(isinstance(w, str) for w in words) else full


def _one_or_more(full: JsonSchemaValue) -> JsonSchemaValue:
    return _either(full["items"], full)


def _or_by_date(form: JsonSchemaValue) -> JsonSchemaValue:
    entry = _either(form, {"type": "null"})
    dated = {"patternProperties": {r"^\d": entry}, "additionalProperties": False}
    return _either(form, {"type": "object", "minProperties": 1, **dated})


def _site(full: JsonSchemaValue) -> JsonSchemaValue:
    images = full["properties"]["images"]
    dates, nothing = images["anyOf"]
    forms = _either(_or_by_date(dates["items"]), dates, nothing)
    return full | {"properties": full["properties"] | {"images": images | forms}}


_SHORT_FORMS: dict[str, Callable[[JsonSchemaValue], JsonSchemaValue]] = {
    "_lower": _any_case,
    "as_list": _one_or_more,
    "unfold": lambda full: _either(full, _SCALAR, _SCALARS),
    "_index": lambda full: _any_case({"enum": list(INDICES)}),
    "_unfold_area": lambda full: _either(full, _SCALAR, _SCALARS | {"minItems": 4, "maxItems": 4}),
    "_unfold_classes": lambda full: _either(full, _SCALARS),
    "_unfold_images": _site,
    "_unfold_labels": lambda full: _or_by_date(_one_or_more(full)),
    "_by_name": lambda full: _either(full, _SCALARS),
    "_by_split": lambda full: _either(full, _SCALAR),
}
"""What a key may hold, by the name of the validator that writes it out in full."""


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Any:
        full = super().function_before_schema(schema)
        widen = _SHORT_FORMS.get(schema["function"]["function"].__name__)
        return widen(full) if widen else full

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> Any:
        """A date, or a run of days."""
        return {"type": ["string", "number"], "pattern": r"^\d{4}"}

    def str_schema(self, schema: core_schema.StringSchema) -> Any:
        return super().str_schema(schema) | _SCALAR

    def int_schema(self, schema: core_schema.IntSchema) -> Any:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _NUMBER}

    def float_schema(self, schema: core_schema.FloatSchema) -> Any:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _NUMBER}

    def bool_schema(self, schema: core_schema.BoolSchema) -> Any:
        return _either({"type": "boolean"}, {"enum": [0, 1]}, _in_any_case(*_TRUTHS))

    def tuple_schema(self, schema: core_schema.TupleSchema) -> Any:
        """Draft 7, which editors know best, has no `prefixItems`."""
        full = super().tuple_schema(schema)
        return {"items": full.pop("prefixItems")[0], **full}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Any:
        """An editor would write out a section's every default."""
        if isinstance(schema.get("default"), str | int | float):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """For every kind of pipeline. Rules that span several keys are left to `dossel check`."""
    kinds = Pipeline, ChipPipeline, EventPipeline
    references, found = models_json_schema(
        [(kind, "validation") for kind in kinds],
        ref_template="#/definitions/{model}",
        schema_generator=_AsWritten,
    )
    definitions = found["$defs"]
    for kind in kinds:  # a section whose every line is commented out reads as null
        own = definitions[kind.__name__]
        for key in own["properties"].keys() - set(own["required"]):
            own["properties"][key] = _nullable(own["properties"][key])
    sites, chips, events = (references[kind, "validation"] for kind in kinds)
    of_chips = _either(
        {"properties": {"task": _in_any_case("classification", "tagging")}, "required": ["task"]},
        {"properties": {"data": {"required": ["table"]}}, "required": ["data"]},
    )
    without_sites = {"properties": {"data": {"not": {"type": "object", "required": ["sites"]}}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Dossel pipeline",
        "if": {"required": ["events"]},
        "then": events,
        "else": {"if": {"allOf": [of_chips, without_sites]}, "then": chips, "else": sites},
        "definitions": definitions,
    }


def _nullable(key: JsonSchemaValue) -> JsonSchemaValue:
    return _either(key, {"type": "null"}) if "$ref" in key else key


def schema_text() -> str:
    return json.dumps(json_schema(), indent=1)
