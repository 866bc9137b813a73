import shlex

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dossel
from dossel import InputError
from tests import chips, scenes


def champion_of(results, name, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shlex.split(results.mlflow_view)[-1])
    return f"models:/{name}@champion"


def test_pyfunc_gives_the_map_of_the_run(trained, monkeypatch):
    pipeline, results = trained
    model = mlflow.pyfunc.load_model(champion_of(results, "test", monkeypatch))
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, 1, 3, -1, -1)
    image = scenes.read_raster(pipeline.parent / "d/image.tif").astype(np.float32)
    found = model.predict({"images": np.where(image == 0, np.nan, image)[None, None]})
    np.testing.assert_array_equal(found["classes"][0], scenes.read_raster(results.maps["d"]))


def test_pyfunc_gives_the_predictions_of_a_fusionnet(tmp_path, monkeypatch):
    sections = {"model": chips.TINY | {"name": "fusionnet"}, "train": {"epochs": 2}}
    rows = chips.coloured(tmp_path, 45)
    pipeline = chips.write_pipeline(
        tmp_path, rows, sections=sections, region="region", features="ha"
    )
    results = dossel.run(pipeline, tmp_path / "out", progress=False)
    table = pd.read_csv(results.predictions, keep_default_na=False)
    pictures = np.stack([Image.open(tmp_path / f"images/{name}.png") for name in table["name"]])
    found = mlflow.pyfunc.load_model(champion_of(results, "chips", monkeypatch)).predict(
        {
            "images": pictures.transpose(0, 3, 1, 2)[:, None].astype(np.float32),
            "features": table[["ha"]].to_numpy(float),
            "regions": table["region"].to_numpy(str),
        }
    )
    assert list(found["predicted"]) == list(table["predicted"])
    np.testing.assert_allclose(found["probabilities"], table.filter(like="p_"), atol=0.01)


def test_predict_finds_a_model_by_its_alias(trained, tmp_path, monkeypatch):
    pipeline, results = trained
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no registry.*MLFLOW_TRACKING_URI"):
        dossel.predict("models:/test@champion", pipeline, tmp_path)
    name = champion_of(results, "test", monkeypatch)
    assert (
        dossel.predict(name, pipeline, tmp_path, progress=False).metrics["test"]
        == results.metrics["test"]
    )
    with pytest.raises(InputError, match=r"no version or alias 'best'.*versions are: 1\."):
        dossel.predict("models:/test@best", pipeline, tmp_path)
