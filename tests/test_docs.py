"""Run as a module, this rewrites the pipeline reference."""

import re
import shlex
from pathlib import Path

import dossel
from dossel.cli.arguments import make_parser
from dossel.config.events import EventPipeline, Events
from dossel.config.fitting import Fitting
from dossel.config.imagery import Imagery
from dossel.config.loading import load_document, parse_yaml, section_within
from dossel.config.schema import Compute

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/pipeline.md"


def rows(section, shown, prefix=""):
    """A section that several keys hold is listed under the first."""
    for name, field in section.model_fields.items():
        inner = section_within(field.annotation)
        if field.description:
            plain = isinstance(field.default, str | int | float)
            default = f"`{field.default}`".lower() if plain else ""
            default = "required" if field.is_required() else default
            yield f"| `{prefix}{name}` | {default} | {field.description} |"
        if inner and inner not in shown:
            shown.add(inner)
            each = {"sites": ".N", "layers": ".NAME", "features": ".NAME"}.get(name, "")
            yield from rows(inner, shown, f"{prefix}{name}{each}.")


def reference():
    head = [
        "# Pipeline reference",
        "",
        "Unknown keys are refused, and so are [keys without effect]"
        "(first-pipeline.md#keys-without-effect). Paths are relative to the pipeline file.",
        "",
    ]
    columns, shown = ["| Key | Default | Meaning |", "|---|---|---|"], {Imagery}
    events = [
        "",
        "## Events",
        "",
        "`dossel events` takes `name`, `compute`, these keys, and for tiles, the keys of `data`",
        "from `bands` to `crs`.",
        "",
    ]
    chips = [
        "",
        "## Chips",
        "",
        "Classification and tagging take `name`, `description`, `compute`, the keys of `train`",
        "from `epochs` to `seed`, and these.",
        "",
    ]
    known = [*rows(Fitting, set(), "train."), *rows(dossel.Pipeline, set())]
    own = [row for row in rows(dossel.ChipPipeline, {Compute}) if row not in known]
    pipeline = [*head, *columns, *rows(dossel.Pipeline, shown)]
    return "\n".join(
        [*pipeline, *chips, *columns, *own, *events, *columns, *rows(Events, shown, "events."), ""]
    )


def test_the_pipeline_reference_matches_the_schema():
    assert REFERENCE.read_text() == reference(), "run `python -m tests.test_docs`"


def test_the_pipelines_in_the_docs_are_valid():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"```yaml\n(name: .*?)```", pages, re.DOTALL)
    assert examples
    for example in examples:
        schema = EventPipeline if "\nevents:" in example else dossel.Pipeline
        schema = dossel.ChipPipeline if "\n  table:" in example else schema
        assert load_document(schema, parse_yaml(example, "the example"), None).name


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [found[1] for line in lines if (found := re.search(r"(?:^|-- )(dossel .*)", line))]


def test_every_command_in_the_docs_is_one_that_dossel_takes():
    given = [command for page in ROOT.glob("docs/*.md") for command in commands(page.name)]
    assert len(given) > 30
    for command in given:
        assert make_parser().parse_args(shlex.split(command, comments=True)[1:]).command


def test_the_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert heading in anchors, (page.name, file, heading)


if __name__ == "__main__":
    REFERENCE.write_text(reference())
