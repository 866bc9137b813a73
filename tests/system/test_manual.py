"""Runs the notebooks, and the commands that the docs give, as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import shapely
from nbclient import NotebookClient

import dossel
from dossel.cli import main
from dossel.config.loading import parse_yaml
from tests import chips, scenes
from tests.test_docs import ROOT, blocks, commands

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_notebook_runs_and_shows_a_picture(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_each_study_runs_as_its_page_says(tmp_path):
    (script,) = blocks("studies.md", "sh")
    offline = {"PATH": PATH, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | offline, check=True)
    scores = {
        path.parent.name: json.loads(path.read_text())["test"]
        for path in tmp_path.glob("studies/runs/*/metrics.json")
    }
    print(
        {name: one["overall"].get("f2", one["overall"]["macro_f1"]) for name, one in scores.items()}
    )
    assert set(scores) == {path.stem for path in ROOT.glob("pipelines/*.yaml")}
    assert list(scores["yearly-deforestation"]["pairs"]) == ["2018-06-01", "2019-06-01"]
    assert scores["yearly-deforestation"]["overall"]["classes"]["cleared"]["f1"] > 0.6
    assert scores["burnt-area"]["overall"]["classes"]["burnt"]["f1"] > 0.3
    assert scores["land-pattern-tags"]["overall"]["f2"] > 0.6
    assert scores["crowd-deforestation"]["overall"]["macro_f1"] > 0.6
    for name in "forest-loss-drivers", "forest-loss-drivers-baseline":
        assert scores[name]["overall"]["accuracy"] > 0.5, name  # of five classes


def write_project(folder):
    """Simulated files under the names that the pages use. Their pipelines get short training."""
    for number, name in enumerate(["x01", "x06", "x08", "x09"]):
        image, labels = scenes.landscape((160, 160), number)
        place = scenes.utm(400_000 + 9000 * number)
        for band in range(7):
            scenes.write_raster(folder / name / f"B{band + 1}.tif", image[band % 3], place)
        scenes.write_raster(folder / name / "3CL.tif", np.uint8(3) - labels, place)
    short = {"epochs": 2, "window": 32, "windows_per_epoch": 256}
    xingu = parse_yaml(blocks("your-data.md", "yaml")[0], "the page") | {"train": short}
    new = {"name": "x09", "images": ["x09/B*.tif"], "labels": "x09/3CL.tif"}
    others = xingu | {"data": xingu["data"] | {"sites": [new]}}
    (folder / "new-sites.yaml").write_text(json.dumps(others))
    (folder / "xingu.yaml").write_text(json.dumps(xingu | {"model": {"members": 1, "width": 8}}))
    known = shapely.box(427_000, 9_299_000, 428_000, 9_300_000)
    scenes.write_polygons(folder / "prodes.shp", [("old", known)])
    scenes.write_raster(folder / "last-year.tif", np.eye(160, dtype=np.uint8), place)

    rows = [{**row, "event": row["name"], "driver": row["label"]} for row in chips.coloured(folder)]
    chips.write_pipeline(folder, rows)
    (folder / "chips.csv").rename(folder / "train.csv")
    drivers = parse_yaml(blocks("chip-models.md", "yaml")[0], "the page")
    (folder / "drivers.yaml").write_text(json.dumps(drivers | {"model": chips.TINY}))
    (folder / "new-chips.yaml").write_text(json.dumps(drivers))


def follow(page, skipped=()):
    for command in commands(page):
        if not any(words in command for words in skipped):
            assert main(shlex.split(command, comments=True)[1:]) == 0, command


def test_the_commands_of_the_pages_on_local_files_run_in_turn(tmp_path, monkeypatch):
    """Those that need a catalogue, a cluster or volunteers have tests with such servers."""
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path)
    follow("your-data.md")
    (program,) = blocks("your-data.md", "python")
    exec(program.replace(", workers=2", "").replace('epochs": 20', 'epochs": 3'), {})
    follow("models.md")
    follow("chip-models.md")

    for name in "resunet", "unet", "forest":
        model = {"name": name} | ({"trees": 5} if name == "forest" else {"width": 4})
        settings = {"model": model} | ({"train": {}} if name == "forest" else {})
        dossel.run("xingu.yaml", f"runs/{name}", overrides=settings, progress=False)
    follow("results.md", skipped=["runs/*/model", "area estimate"])
    sample = Path("sample/sample.csv")
    sample.write_text(re.sub(r",$", ",forest", sample.read_text(), flags=re.MULTILINE))
    follow("results.md", skipped=["compare", "area sample", "clearings"])
    assert Path("sample/estimate.html").exists()

    dossel.champion("xingu.yaml", to=2)
    follow("retraining.md", skipped=["--to 4"])
    assert dossel.champion("xingu.yaml").champion == 1
    shutil.copytree(ROOT / "pipelines", "pipelines")
    for command in commands("tuning.md"):
        assert main(shlex.split(command.replace("--trials 50", "--trials 2"))[1:]) == 0, command
    assert Path("runs/sweep/maps/x08.tif").exists()
