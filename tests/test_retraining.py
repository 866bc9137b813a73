import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import dossel
from dossel import InputError
from dossel.cli import main
from dossel.cube.store.folders import DiskFolder
from dossel.evaluation.metrics import scores_of
from dossel.evaluation.promotion import Verdict
from dossel.sampling.pinned_ground import split_ground
from dossel.sampling.splits import Split
from dossel.tracking.registry import Registry
from dossel.workflows.common.workspace import open_workspace
from tests import chips, growing, scenes


def retrain(pipeline, **options):
    return dossel.retrain(pipeline, pipeline.parent / "out", progress=False, **options)


def test_rounds_promote_refuse_rest_and_roll_back(tmp_path, capsys):
    out = tmp_path / "out"
    first = dossel.run(growing.write_round(tmp_path, 1), out, progress=False)
    cube = scenes.digests(out / "cubes/a.zarr")
    assert retrain(growing.write_round(tmp_path, 1)).decision == "unchanged"

    with mock.patch.object(
        Registry, "download", autospec=True, side_effect=Registry.download
    ) as spy:
        better = retrain(growing.write_round(tmp_path, 2))
    assert spy.call_count == 1
    assert (better.decision, better.version) == ("promoted", 2)
    decision = json.loads((better.out / "decision.json").read_text())
    assert decision["champion_scores"] == first.metrics["test"]
    assert "models:/test/1" in (better.out / "report.html").read_text()
    assert scenes.digests(out / "cubes/a.zarr") == cube
    assert (out / "cubes/b.zarr").is_dir()

    pipeline = growing.write_round(tmp_path, 3)
    worse = retrain(pipeline)
    assert (worse.decision, dossel.champion(pipeline, out).champion) == ("refused", 2)
    assert "version 3, which was refused" in retrain(pipeline).reason
    tested = json.loads((worse.out / "metrics.json").read_text())["test"]
    assert tested["overall"]["count"] == first.metrics["test"]["overall"]["count"]

    assert main(["champion", str(pipeline), "--out", str(out), "--rollback"]) == 0
    listed = capsys.readouterr().out
    assert [line.split()[:2] for line in listed.splitlines()] == [
        ["1", "champion"],
        ["2", "former"],
        ["3", "refused"],
    ]
    assert worse.reason in listed
    assert retrain(pipeline).decision == "unchanged"
    with pytest.raises(InputError, match="first champion"):
        dossel.champion(pipeline, out, rollback=True)


def test_a_call_does_nothing_while_another_is_at_work(tmp_path):
    pipeline = growing.write_round(tmp_path, 1)
    with open_workspace(DiskFolder(tmp_path / "out")), ThreadPoolExecutor() as other:
        assert other.submit(retrain, pipeline).result().decision == "busy"
    assert not (tmp_path / "out/cubes").exists()


def test_of_two_calls_with_different_folders_only_the_first_acts(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    pipeline, add, overtaking = growing.write_round(tmp_path, 1), Registry.add, []

    def add_after_another(*arguments):
        monkeypatch.setattr(Registry, "add", add)
        overtaking.append(dossel.retrain(pipeline, tmp_path / "other", progress=False))
        return add(*arguments)

    monkeypatch.setattr(Registry, "add", add_after_another)
    assert [retrain(pipeline).decision, overtaking[0].decision] == ["refused", "promoted"]
    assert dossel.champion(pipeline).champion == 1


def test_a_verdict_that_a_kill_kept_from_taking_effect_is_carried_out(tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    pipeline = growing.write_round(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr("dossel.workflows.common.workspace.Workspace.publish_in", killed)
        with pytest.raises(KeyboardInterrupt):
            retrain(pipeline)
    assert (retrain(pipeline).out / "decision.json").exists()
    assert dossel.champion(pipeline, tmp_path / "out").champion == 1


def test_a_stray_pixel_in_a_region_without_clearings_does_not_block_a_better_model():
    def scores(overall, strays):
        region = scores_of(np.array([[90_000, strays], [0, 0]]), ["forest", "cleared"])
        return {"overall": {"macro_f1": overall}, "regions": {"Reserve": region}}

    verdicts = [Verdict.of(scores(0.8, 0), scores(0.9, n), "macro_f1", 0.02) for n in (1, 9000)]
    assert [verdict.promotes for verdict in verdicts] == [True, False]


@pytest.mark.parametrize(
    ("overall", "south", "promotes"),
    [(0.81, 0.69, True), (0.81, 0.67, False), (0.8, 0.9, False), (0.81, None, True)],
)
def test_a_challenger_must_gain_overall_and_lose_little_anywhere(overall, south, promotes):
    def scores(overall, south):
        return {"overall": {"f2": overall}, "regions": {"South": {"f2": south}}}

    assert Verdict.of(scores(0.8, 0.7), scores(overall, south), "f2", 0.02).promotes == promotes


def test_dealt_test_ground_stays_when_a_site_grows_and_others_cover_it(tmp_path):
    def splits(name, sites, record):
        pipeline, _, surveys = scenes.survey(scenes.write_pipeline(tmp_path / name, sites))
        return split_ground(surveys, pipeline.data, json.loads(json.dumps(record)))

    image, labels = scenes.landscape((384, 384))
    small = [scenes.write_site(tmp_path / "1", "a", image[:, :256, :256], labels[:256, :256])]
    before, record = splits("1", small, None)
    aside = scenes.utm(scenes.WEST + 30 * 48)
    grown = [
        scenes.write_site(tmp_path / "2", "a", image, labels),
        scenes.write_site(tmp_path / "2", "over", image, labels, aside, split="train"),
    ]
    after, _ = splits("2", grown, record)
    tested = before["a"] == Split.TEST
    assert tested.any()
    np.testing.assert_array_equal(after["a"] == Split.TEST, np.pad(tested, (0, 4)))
    rows, columns = np.nonzero(tested[:, 2:])  # `over` starts a cell and a half further east
    assert (after["over"][rows, columns] == Split.CUT).all()
    assert (after["over"][rows, columns + 1] == Split.CUT).all()

    with pytest.raises(InputError, match="Site a has the split test, and had None"):
        splits("1", [small[0] | {"split": "test"}], record)


@pytest.mark.parametrize("model", ["probe", "cnn", "forest"])
def test_chip_models_keep_their_test_rows_as_the_table_grows(tmp_path, model):
    rows = chips.coloured(tmp_path, 90)

    def tested(some):
        sections = {"model": chips.TINY | {"name": model}}
        sections |= {} if model == "forest" else {"train": {"epochs": 2}}
        pipeline = chips.write_pipeline(
            tmp_path, some, sections=sections, latitude="lat", longitude="lon"
        )
        folder = retrain(pipeline).out
        return set(pd.read_csv(folder / "predictions.csv")["name"]), folder

    first, _ = tested(rows[:60])
    again, folder = tested(rows[::-1])
    assert first == again
    assert ("models:/chips/1" in (folder / "report.html").read_text()) == (model != "forest")
    scores = json.loads((folder / "decision.json").read_text())["champion_scores"]
    assert scores == json.loads((tmp_path / "out/rounds/1/metrics.json").read_text())["test"]
