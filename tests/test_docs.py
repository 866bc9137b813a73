"""Run as a module, this rewrites the pipeline reference."""

import re
from pathlib import Path
from typing import get_args

from ruamel.yaml import YAML

import dossel
from dossel.config.schema import Section

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/pipeline.md"


def rows(section, prefix=""):
    for name, field in section.model_fields.items():
        inner = (get_args(field.annotation) or [field.annotation])[0]
        nested = isinstance(inner, type) and issubclass(inner, Section)
        if field.description:
            default = "" if field.default is None or nested else f"`{field.default}`".lower()
            default = "required" if field.is_required() else default
            yield f"| `{prefix}{name}` | {default} | {field.description} |"
        if nested:
            yield from rows(inner, f"{prefix}{name}{'.N' * (name == 'sites')}.")


def reference():
    head = [
        "# Pipeline reference",
        "",
        "Unknown keys are refused. Paths are relative to the pipeline file.",
        "",
    ]
    return "\n".join(
        [*head, "| Key | Default | Meaning |", "|---|---|---|", *rows(dossel.Pipeline), ""]
    )


def test_the_pipeline_reference_matches_the_schema():
    assert REFERENCE.read_text() == reference(), "run `python -m tests.test_docs`"


def test_the_pipelines_in_the_docs_are_valid():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"```yaml\n(name: .*?)```", pages, re.DOTALL)
    assert examples
    for example in examples:
        assert dossel.load_pipeline(YAML(typ="safe").load(example)).data.sites


if __name__ == "__main__":
    REFERENCE.write_text(reference())
