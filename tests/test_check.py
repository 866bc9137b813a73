import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dossel
from dossel import InputError
from dossel.workflows.check import sample
from tests import chips, products, scenes


def check(pipeline, **how):
    return dossel.check(pipeline, pipeline.parent / "checked", progress=False, **how)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    sites = scenes.write_sites(folder, {"a": None, "b": "test"})
    sites[1]["region"] = "<b>Pará</b>"
    return scenes.write_pipeline(folder, sites)


def test_its_counts_are_those_that_a_run_trains_on(pipeline):
    checked, study = check(pipeline), scenes.study(pipeline)
    assert checked.share_read == 1
    assert {split: list(pixels.values()) for split, pixels in checked.counts.items()} == {
        split.key: pixels for split, pixels in study.pixels.items()
    }
    page = checked.report.read_text()
    assert (page.count("<img"), "&lt;b&gt;Pará" in page) == (2, True)
    assert os.listdir(checked.report.parent) == ["check.html"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"data.classes.cleared": 7},
        {"data.sites.0.split": "test"},
        {"data.sites.0.labels": None},
        {"model": {"name": "siamese"}},
        {"model.trees": 5},
        {"train.window": 256, "train.overlap": 0, "model.inputs": "blue"},
    ],
)
def test_it_refuses_what_a_run_refuses_in_the_same_words(pipeline, tmp_path, overrides):
    with pytest.raises(InputError) as checked:
        check(pipeline, overrides=overrides)
    with pytest.raises(InputError) as ran:
        dossel.run(pipeline, tmp_path, overrides=overrides, progress=False)
    assert str(checked.value) == str(ran.value)


def test_a_large_site_is_sampled_and_a_fault_of_the_sample_alone_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 1)
    image, labels = scenes.landscape((64, 6 * 1024))
    path = scenes.write_pipeline(
        tmp_path, [scenes.write_site(tmp_path, "a", image, labels)], sections={}
    )
    checked = check(path)
    totals = pd.DataFrame(checked.counts).sum(axis=1)
    assert checked.share_read == pytest.approx(1 / 3)
    assert totals.sum() == labels.size // 3
    assert totals["cleared"] / totals.sum() == pytest.approx(0.3, abs=0.04)
    assert any("--whole" in note for note in checked.notes)

    labels[:, 1024:] = 1
    scenes.write_raster(tmp_path / "a/labels.tif", labels)
    checked = check(path)
    assert checked.share_read == 1
    assert pd.DataFrame(checked.counts).sum(axis=1)["cleared"] == (labels == 2).sum()


def test_cloud_is_reported_without_labels_or_torch_and_to_a_closed_pipe(tmp_path):
    qa = np.full((40, 40), products.CLEAR)
    qa[:10], qa[36:] = products.CLOUD, products.FILL
    products.write_landsat(tmp_path / "downloads", "20200801", 9000, qa)
    data = {"sensor": "landsat-c2-l2", "bands": products.LANDSAT_BANDS, "sections": {}}
    path = scenes.write_pipeline(tmp_path, [{"name": "a", "images": "downloads"}], **data)
    script = (
        "import sys; from dossel.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script, "check", path, "--out", tmp_path]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr) == (0, False)
    assert "65.0% valid, 25.0% cloud" in (tmp_path / "check.html").read_text()


def test_pretraining_is_checked_without_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    sites = scenes.write_change_sites(tmp_path, {"a": None}, (64, 64))
    path = scenes.write_pipeline(tmp_path, sites, sections={"task": "pretraining"})
    assert "100.0% valid" in check(path).sites["a"]["2020-08-01"]
    with pytest.raises(InputError, match="contrasts seasons"):
        check(path, overrides={"data.sites.0.images": "a/2019*"})


def test_chips_are_counted_by_split_and_a_broken_one_is_named(tmp_path):
    rows = chips.coloured(tmp_path, 30)
    rows = [row | {"split": "test" if row["name"] < 6 else "train"} for row in rows]
    path = chips.write_pipeline(tmp_path, rows, split="split")
    counts = check(path).counts
    assert counts["test"] == {"burn": 2, "forest": 2, "pasture": 2}
    assert counts["train"]["burn"] + counts["val"]["burn"] == 8
    assert "serves `predict`" in check(path, overrides={"data.label": None}).notes[0]
    (tmp_path / "images/20.png").write_text("no picture")
    with pytest.raises(InputError, match=r"line 22.*20\.png cannot be read"):
        check(path)
