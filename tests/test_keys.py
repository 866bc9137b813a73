"""The JSON Schema, and keys that would have no effect."""

import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor

import dossel
from dossel import InputError
from dossel.config.loading import write_runnable
from dossel.models.registry import model_names
from dossel.workflows.common.idle import load_for_run, refuse_idle_keys
from tests.test_docs import ROOT

SHIPPED = sorted((ROOT / "pipelines").glob("*.yaml"))
SITES = """
name: 2020
task: Segmentation
data:
  bands: [red, nir, swir2]
  classes: [forest, cleared]
  sites: [{name: a, images: [a.tif, b.tif], labels: c.tif, split: train}]
model:
"""
CHIPS = "{name: a, task: tagging, data: {table: a.csv, image: '{name}.jpg', label: tags}}"


class _AsEditorsRead(SafeConstructor):
    """JSON has no dates, and its keys are text."""

    def construct_mapping(self, node, deep=False):
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


_AsEditorsRead.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_scalar)


def read(text):
    yaml = YAML(typ="safe")
    yaml.Constructor = _AsEditorsRead
    return yaml.load(text)


@pytest.fixture(scope="module")
def editor():
    Draft7Validator.check_schema(schema := dossel.json_schema())
    return Draft7Validator(schema)


def test_every_pipeline_that_is_shipped_or_shown_fits_the_schema(editor):
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    files = [*SHIPPED, ROOT / "packages/dossel/workflows/demo/pipeline.yaml"]
    shown = re.findall(r"```yaml\n(name: .*?)```", pages, re.DOTALL)
    for text in [*shown, *(file.read_text() for file in files), SITES, CHIPS]:
        editor.validate(read(text))
        assert not editor.is_valid(read(re.sub(r"(?m)^(\{?)name:", r"\1nmae:", text)))


@pytest.mark.parametrize(
    ("old", "new", "sound"),
    [
        ("[a.tif, b.tif]", "a.tif", True),
        ("[a.tif, b.tif]", "[[a.tif, b.tif], c.tif]", True),
        ("[a.tif, b.tif]", "{2019: a.tif, 2020-08-01: [b.tif]}", True),
        ("c.tif", "[c.tif, {dnbr: 0.1}, {file: d.shp, where: {year: 2020}}]", True),
        ("split: train", "split: TEST, area: '1,2,3,4', region: 12", True),
        ("split: train", "area: [1, 2, 3, 4], layers: {dem: [d.tif]}", True),
        ("[forest, cleared]", "{0: 0, cleared: [1, nan]}\n  indices: NDVI\n  nodata: nan", True),
        ("model:", "train: {lr: '1e-3', augment: no}\ncompute: {compile: Auto}", True),
        ("[a.tif, b.tif]", "{before: a.tif}", False),
        ("c.tif", "{fiel: c.tif}", False),
        ("split: train", "split: testing", False),
        ("split: train", "area: [1, 2, 3]", False),
        ("model:", "train: {epocs: 3}", False),
        ("model:", "train: {epochs: many}", False),
        ("model:", "train: {epochs: 0}", False),
    ],
)
def test_the_schema_and_the_loader_agree(editor, tmp_path, old, new, sound):
    (path := tmp_path / "p.yaml").write_text(text := SITES.replace(old, new))
    assert editor.is_valid(read(text)) == sound
    if sound:
        editor.validate(dossel.load_pipeline(path).model_dump(mode="json", exclude_none=True))
    else:
        with pytest.raises(InputError):
            dossel.load_pipeline(path)


@pytest.mark.parametrize(
    ("text", "cause", "key", "value"),
    [
        (SITES, {"model.name": "forest"}, "train.lr", 0.1),
        (SITES, {"model.name": "forest"}, "map.flips", True),
        (SITES, {"model.name": "dnbr"}, "train.window", 64),
        (SITES, {"model.name": "sharpmask"}, "model.differences", False),
        (SITES, {"model.name": "timm_unet", "model.weights": "a"}, "model.pretrained", False),
        (SITES, {"task": "pretraining"}, "map.tile", 256),
        (SITES, {"data.sites.0.images": "a.tif"}, "model.differences", False),
        (SITES, {"data.sites.0.split": "val"}, "data.holdout.seed", 1),
        (SITES, {"data.sites.0.split": "train"}, "data.holdout.test", 0.3),
        (SITES, {"data.sensor": "landsat-c2-l2", "data.sites.0.name": "b"}, "data.catalogue", "a"),
        (CHIPS, {"task": "tagging"}, "train.score", "accuracy"),
        (CHIPS, {"model.name": "forest"}, "model.nearest", False),
        (CHIPS, {"model.name": "logistic"}, "train.epochs", 3),
        (CHIPS, {"data.split": "split"}, "data.holdout.test", 0.3),
    ],
)
def test_an_idle_key_is_refused_unless_an_override_made_it_so(text, cause, key, value):
    base = dossel.load_pipeline(read(text.replace("model:", "")), cause)
    with pytest.raises(InputError, match=f"{key} is .*, but has no effect"):
        refuse_idle_keys(load_for_run(base, cause | {key: value}))
    written = dossel.load_pipeline(base, {key: value})  # as `predict` and `cube build` read it
    with pytest.raises(InputError, match=key):
        refuse_idle_keys(load_for_run(written, {"train.seed": 1}))
    assert load_for_run(written, cause) == base


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_any_model_can_be_set_on_a_shipped_pipeline_and_written_out(path, tmp_path):
    refuse_idle_keys(shipped := dossel.load_pipeline(path))
    of_chips = ["probe", "forest", "tagger", "lrcn", "resnet34"]
    others = [name for name in model_names() if not name.startswith("timm")]
    for name in of_chips if isinstance(shipped, dossel.ChipPipeline) else others:
        write_runnable(load_for_run(shipped, {"model.name": name}), tmp_path / "best.yaml", None)
        refuse_idle_keys(best := dossel.load_pipeline(tmp_path / "best.yaml"))
        assert (best.model.name, best.data) == (name, shipped.data)
