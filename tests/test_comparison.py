import json

import numpy as np
import pytest
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar

import dossel
from dossel import InputError
from dossel.cli import main
from dossel.evaluation.comparison import resampled_scores, scores, with_interval
from tests import scenes


@pytest.fixture(scope="module")
def rivals(trained, tmp_path_factory):
    """The usual run, and a forest of one tree on the same sites."""
    model = {
        "model": {"name": "forest", "trees": 1, "pixels": 100, "majority": 1, "inputs": ["red"]}
    }
    out = tmp_path_factory.mktemp("rivals") / "one-tree"
    return trained[1], dossel.run(trained[0], out, overrides=model, progress=False)


def test_runs_are_compared_on_the_same_pixels(trained, rivals, tmp_path, capsys):
    assert main(["compare", *(str(run.out) for run in rivals), "--out", str(tmp_path)]) == 0
    assert "one-tree  F1 0." in capsys.readouterr().out
    result = json.loads((tmp_path / "comparison.json").read_text())
    truth = np.concatenate(
        [scenes.read_raster(trained[0].parent / s / "labels.tif").ravel() - 1 for s in "cd"]
    )
    maps = np.array(
        [np.concatenate([scenes.read_raster(run.maps[s]).ravel() for s in "cd"]) for run in rivals]
    )
    shared = (truth < 2) & (maps < 2).all(axis=0)
    truth, maps = truth[shared], maps[:, shared]
    for found, mapped, run in zip(result["models"].values(), maps, rivals, strict=True):
        f1 = found["intervals"]["f1"]
        assert f1["low"] < f1["value"] == pytest.approx(metrics.f1_score(truth, mapped))
        assert found["intervals"]["kappa"]["value"] == pytest.approx(
            metrics.cohen_kappa_score(truth, mapped)
        )
        assert (
            found["regions"]["East"]["confusion"]
            == run.metrics["test"]["regions"]["East"]["confusion"]
        )
        assert found["seconds"].keys() == {"training", "mapping"}
    (difference,), theirs = (
        result["differences"],
        mcnemar(metrics.confusion_matrix(*(maps == truth)), exact=False),
    )
    assert (difference["mcnemar"]["statistic"], difference["mcnemar"]["p"]) == pytest.approx(
        (theirs.statistic, theirs.pvalue)
    )
    assert result["blocks"] >= 50


def test_models_first_map_a_pipelines_sites(rivals, tmp_path):
    pipeline = scenes.write_pipeline(tmp_path, scenes.write_sites(tmp_path, {"new": None}))
    result = dossel.compare(
        [run.model for run in rivals], tmp_path / "out", pipeline=pipeline, progress=False
    )
    assert (list(result["models"]), result["pixels"]) == (["out", "one-tree"], 160**2)
    with pytest.raises(InputError, match="share no scored test map"):
        dossel.compare([rivals[0].out, tmp_path / "out/predictions/out"], tmp_path / "other")
    with pytest.raises(InputError, match=r"no sound maps\.json"):
        dossel.compare([run.model for run in rivals], tmp_path / "other")


def test_results_for_a_bucket_do_not_land_in_a_local_folder(rivals, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Give a folder"):
        dossel.compare([run.model for run in rivals], "s3://bucket/out", pipeline=trained[0])
    with pytest.raises(InputError, match="Give a folder"):
        dossel.find_clearings(rivals[0].out, "s3://bucket/clearings.gpkg")
    assert not any(tmp_path.iterdir())


def test_block_intervals_cover_the_truth_where_errors_come_in_patches():
    rng, covered = np.random.default_rng(0), []

    def blocks(count):
        changed, missed = rng.integers(50, 400, count), rng.beta(1, 4, count)
        lost = (changed * missed).astype(int)
        return np.stack([1000 - changed, lost // 2, lost, changed - lost], 1).reshape(
            count, 1, 2, 2
        )

    truth = scores(blocks(10**6).sum(axis=0).astype(float))["f1"][0]
    for _ in range(200):
        found = with_interval(0, resampled_scores(blocks(60))["f1"][:, 0])
        covered.append(found["low"] <= truth <= found["high"])
    assert 0.9 <= np.mean(covered) <= 0.99
