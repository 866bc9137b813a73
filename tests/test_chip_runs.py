"""Chip models through `run` and `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
from safetensors.torch import load_file

import dossel
from dossel import InputError
from dossel.cli import main
from tests import chips, scenes

CNN = chips.TINY | {"name": "cnn"}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed") / "São Félix [a]"
    rows = chips.coloured(folder)
    rows[0]["note"] = "=cmd()"
    keys = {"latitude": "lat", "longitude": "lon", "region": "region", "area": "ha"}
    pipeline = chips.write_pipeline(folder, rows, **keys)
    return pipeline, dossel.run(pipeline, folder / "out", progress=False)


def test_a_run_writes_predictions_and_scores_that_agree(probed):
    results = probed[1]
    table = pd.read_csv(results.predictions, keep_default_na=False)
    scores = json.loads((results.out / "metrics.json").read_text())["test"]
    assert list(table)[:8] == ["name", "label", "lat", "lon", "region", "ha", "note", "predicted"]
    assert table["lat"].dtype == float
    assert len(table) == scores["overall"]["count"] == 18
    assert (table["label"] == table["predicted"]).mean() == scores["overall"]["accuracy"] == 1
    assert scores["regions"]["NA"]["by_area"]["count"] == table["ha"][table["region"] == "NA"].sum()


def test_predict_gives_the_runs_probabilities_for_all_rows(probed, tmp_path, capsys):
    pipeline, results = probed
    assert (
        main(
            [
                "predict",
                str(results.model),
                str(pipeline),
                "--out",
                str(tmp_path),
                "--set",
                "data.label=null",
            ]
        )
        == 0
    )
    assert "predictions.csv" in capsys.readouterr().out
    assert not (tmp_path / "metrics.json").exists()
    first, again = (
        pd.read_csv(out / "predictions.csv", index_col="name") for out in (results.out, tmp_path)
    )
    assert len(again) == 90
    assert again["note"][0] == "'=cmd()"
    np.testing.assert_allclose(again["p_burn"][first.index], first["p_burn"], atol=2e-2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": {"name": "resnet81"}}, "no chip model.*Did you mean 'resnet18'"),
        ({"model.dates": "lstm"}, "model.dates is lstm, but has no effect"),
        ({"train.augment": "cloud"}, "no effect on a frozen backbone"),
        ({"model.inputs": "features"}, "needs data.features"),
        ({"model": {"name": "forest"}, "train.epochs": 3}, "train.epochs is 3, but has no effect"),
        ({"model": {"name": "inceptionv3", "pretrained": False}}, "cannot take chips of 32 pixels"),
        ({"model.weights": "chips.csv"}, "cannot be read"),
        ({"data.labels": "x"}, "Did you mean 'label'"),
    ],
)
def test_settings_that_cannot_work_are_refused(probed, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        dossel.run(probed[0], tmp_path, overrides=overrides, progress=False)


@pytest.mark.parametrize("where", chips.MATCHING)
def test_only_the_matching_model_finds_a_hidden_class(where, tmp_path):
    pipeline = chips.hidden_class(tmp_path, where)
    matching, plain = (
        dossel.run(pipeline, tmp_path / "out", overrides={"model.name": name}, progress=False)
        for name in (chips.MATCHING[where], "cnn")
    )
    assert chips.accuracy(matching) > 0.95
    assert chips.accuracy(plain) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("first", "between"), [("b", " "), ("b c", "; ")])
def test_tags_get_thresholds_and_are_joined_so_that_they_read_back(tmp_path, first, between):
    rng, rows = np.random.default_rng(0), []
    for number, on in enumerate(rng.random((120, 3)) < 0.5):
        chips.write_picture(tmp_path / f"images/{number}.png", chips.picture(60 + 120 * on, rng))
        rows.append({"name": number, "label": between.join(np.array([first, "g", "r"])[on[::-1]])})
    results = dossel.run(
        chips.write_pipeline(tmp_path, rows, "tagging"), tmp_path / "out", progress=False
    )
    table = pd.read_csv(results.predictions, keep_default_na=False)
    assert (table["predicted"] == table["label"]).all()
    assert results.metrics["test"]["overall"]["f2"] == 1
    assert len(json.loads((results.model / "model.json").read_text())["thresholds"]) == 3


def test_a_baseline_needs_no_images_and_keeps_its_feature_scaling(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"label": n % 2, "people": 1e6 + 1000 * (n % 2) + rng.normal(0, 50), "same": 3}
        for n in range(60)
    ]
    keys = {
        "sections": {"model": {"name": "logistic"}},
        "image": None,
        "features": ["people", "same"],
    }
    results = dossel.run(
        chips.write_pipeline(tmp_path, rows, **keys), tmp_path / "out", progress=False
    )
    assert chips.accuracy(results) == 1
    one_class = chips.write_pipeline(tmp_path, rows[1::2], **keys)
    assert (
        chips.accuracy(dossel.predict(results.model, one_class, tmp_path / "new", progress=False))
        == 1
    )


def test_a_trained_network_gives_a_forest_its_embeddings(probed, tmp_path):
    settings = {"model": CNN, "train": {"epochs": 2, "balance": "weights", "augment": "random"}}
    network = dossel.run(probed[0], tmp_path / "cnn", overrides=settings, progress=False).model
    settings = {"model": {"name": "logistic", "weights": str(network)}}
    assert (
        chips.accuracy(dossel.run(probed[0], tmp_path / "out", overrides=settings, progress=False))
        == 1
    )


@pytest.mark.parametrize("model", [{}, {"name": "regionmodel", "dates": "lstm", "inputs": "globe"}])
def test_chip_models_learn_in_bf16(probed, tmp_path, model):
    settings = {"model": chips.TINY | model, "compute.precision": "bf16", "train.lr": 0.005}
    assert chips.accuracy(dossel.run(probed[0], tmp_path, overrides=settings, progress=False)) > 0.9


def test_a_run_with_dropout_and_noise_resumes_to_the_same_weights(probed, tmp_path, monkeypatch):
    settings = {"model.name": "fusionnet", "train": {"epochs": 3, "augment": "aggressive"}}

    def weights(out):
        return load_file(
            dossel.run(probed[0], out, overrides=settings, progress=False).model
            / "weights.safetensors"
        )

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("dossel.tracking.run.TrackedRun.log_epoch", interrupt)
        with pytest.raises(KeyboardInterrupt):
            weights(tmp_path / "stopped")
    assert list(tmp_path.glob("stopped/.dossel/training/*/checkpoint.pt"))
    torch.testing.assert_close(
        weights(tmp_path / "stopped"), weights(tmp_path / "whole"), rtol=0, atol=0
    )


def test_chips_cut_from_a_cube_train_a_model_that_scans_a_site(tmp_path):
    rng = np.random.default_rng(0)
    cleared = rng.random((8, 10)) < 0.4
    labels = cleared.repeat(32, 0).repeat(32, 1).astype(np.uint8)
    image = (np.moveaxis(scenes.SPECTRA[labels], -1, 0) + rng.normal(0, 99, (3, 256, 320))).astype(
        "u2"
    )
    image[:, :32, :32] = 0
    site = scenes.write_site(tmp_path, "a", image, labels + 1)
    sites = scenes.write_pipeline(tmp_path, [site], sections={"chips": {"size_km": 0.96}})
    rows = pd.read_csv(dossel.cut_chips(sites, tmp_path, progress=False))
    rows["label"] = np.where(rows["cleared_ha"] > 0, "cleared", "forest")
    model = dossel.run(
        chips.write_pipeline(tmp_path, rows, image="{image}"), tmp_path / "out", progress=False
    ).model

    sites = scenes.write_pipeline(tmp_path, [site], sections={})
    results = dossel.predict(model, sites, tmp_path / "scanned", progress=False)
    with (
        rasterio.open(results.maps["a"]) as scores,
        rasterio.open(results.out / "heat/a.tif") as heat,
    ):
        assert scores.transform == scenes.utm(metres=960)
        assert heat.bounds == scores.bounds
        assert scores.descriptions == ("cleared", "forest")
        shares = scores.read(1, masked=True)
    assert shares.mask.sum() == shares.mask[0, 0] == 1
    assert ((shares > 50) == cleared).all()
    assert len(pd.read_csv(results.predictions)) == 79

    with pytest.raises(InputError, match=r"2.5 km across, and the model learnt from 0.96"):
        dossel.predict(model, sites, tmp_path / "scanned", overrides={"chips.size_km": 2.5})
    reflectance = scenes.write_site(tmp_path, "b", (image / 1e4).astype("f4"))
    with pytest.raises(InputError, match="same units"):
        dossel.predict(
            model,
            scenes.write_pipeline(tmp_path, [reflectance]),
            tmp_path / "scanned",
            progress=False,
        )


def test_event_cubes_are_series_and_pretrain_an_encoder_for_both_tasks(tmp_path):
    sites = scenes.write_change_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    bands = ["blue", "nir", "swir2"]
    cubes = scenes.build(tmp_path, sites, bands=bands)
    rows = [
        {"cube": str(cubes[n % 3]), "label": n // 3 % 2, "split": ["train", "val", "test"][n % 3]}
        for n in range(12)
    ]
    chips.write_pipeline(
        tmp_path, rows, image="{cube}", split="split", sections={"train": {"window": 32}}
    )
    brief = {"epochs": 2, "window": 32, "windows_per_epoch": 32, "batch": 8}
    sections = {
        "task": "pretraining",
        "probe": "chips.yaml",
        "model": {"pretrained": False},
        "train": brief,
    }
    pretrained = dossel.run(
        scenes.write_pipeline(tmp_path, sites, sections=sections, bands=bands),
        tmp_path / "seco",
        progress=False,
    )
    assert list(pretrained.metrics) == ["probe_random", "probe_after"]

    still = {"epochs": 1, "lr": 1e-9, "window": 32}
    start = {"weights": str(pretrained.model)}
    sections = {"model": {"name": "timm_unet", **start}, "train": still | {"windows_per_epoch": 16}}
    mapper = dossel.run(
        scenes.write_pipeline(tmp_path, sites, sections=sections, bands=bands),
        tmp_path / "mapper",
        progress=False,
    )
    settings = {"model": {"name": "lrcn", **start}, "train": still | {"batch": 4}}
    classifier = dossel.run(
        tmp_path / "chips.yaml", tmp_path / "lrcn", overrides=settings, progress=False
    )
    assert json.loads((classifier.model / "model.json").read_text())["architecture"]["dates"] == 2
    learnt = load_file(pretrained.model)["layer2.0.conv1.weight"]
    for results in mapper, classifier:
        weights = load_file(results.model / "weights.safetensors")
        (own,) = (
            tensor for name, tensor in weights.items() if name.endswith("layer2.0.conv1.weight")
        )
        torch.testing.assert_close(own, learnt)
