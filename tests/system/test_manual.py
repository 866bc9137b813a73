"""Runs the notebooks, and the commands that the docs give, as they are written.

Those that need a cluster are left to tests/nodes.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pystac
import pytest
import shapely
from nbclient import NotebookClient
from rasterio.transform import from_origin

import dossel
from dossel.cli import main
from dossel.config.loading import parse_yaml
from tests import chips, products, scenes
from tests.crowd import chips_of
from tests.stac_server import serving
from tests.system.processes import DOSSEL, free_port, read_until, started
from tests.system.test_crowd_server import volunteer_at
from tests.test_docs import ROOT, blocks, commands

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
FOREST = {"model": {"name": "forest", "trees": 5}}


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


def follow(page, skipped=(), added=None, says_yes=None):
    """`added` has further arguments by command. Volunteers answer on each site that is served."""
    with ExitStack() as servers:
        for command in commands(page):
            arguments = shlex.split(command, comments=True)[1:]
            if arguments[:2] == ["crowd", "serve"]:
                servers.enter_context(served(arguments, says_yes))
            elif not any(words in command for words in skipped):
                assert main(arguments + (added or {}).get(arguments[0], [])) == 0, command


@contextmanager
def served(arguments, says_yes):
    """`says_yes` takes a chip's id."""
    campaign, port = Path(arguments[2]).absolute(), free_port()
    with started([*DOSSEL, *arguments, "--port", port], campaign) as server:
        read_until(server, "Volunteers: ")
        ids = {number: name for name, number in chips_of(campaign)["number"].items()}
        for _ in range(4):
            volunteer_at(port).answer_all(lambda number: says_yes(ids[number]))
        yield


def test_the_commands_of_the_pages_on_local_files_run_in_turn(tmp_path, monkeypatch):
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


def test_the_first_pipeline_is_drafted_checked_and_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    image, labels = scenes.landscape((96, 96))
    scenes.write_site(tmp_path, "data/fires", image, labels - 1)
    follow("first-pipeline.md", added={"run": ["--set", f"model={FOREST['model']}"]})
    assert Path("runs/fires/check.html").exists()
    assert Path("runs/fires/maps/fires.tif").exists()


def test_the_crowds_commands_run_in_turn_while_its_site_is_served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cleared = np.kron(np.arange(81).reshape(9, 9) % 2, np.ones((20, 20), int))  # chips of 3 km
    rng, place = np.random.default_rng(0), scenes.utm(metres=150)
    images = {"2018-08-01": "2018.tif", "2020-08-01": "2020.tif"}
    for file, kinds in zip(images.values(), [0 * cleared, cleared], strict=True):
        image = np.moveaxis(scenes.SPECTRA[kinds], -1, 0) + rng.normal(0, 40, (3, *kinds.shape))
        scenes.write_raster(tmp_path / file, image.astype(np.uint16), place)
    write_loss(tmp_path, 19 * cleared, place)
    scenes.write_raster(tmp_path / "prodes.tif", np.uint8(1 + cleared), place)
    Path("prodes.qml").write_text(
        '<qgis><item value="1" label="forest"/><item value="2" label="d2019"/>'
        '<item value="3" label="d2020"/></qgis>'
    )
    site = {"name": "x08", "images": images, "labels": "prodes.tif"}
    dossel.run(scenes.write_pipeline(tmp_path, [site], sections=FOREST), "runs/xingu")

    def says_yes(name):
        """Rightly for a chip such as x08/.../3_4, and by its number for a point."""
        found = re.search(r"(\d+)_(\d+)$", name) or re.match(r"p(\d+)", name)
        return sum(map(int, found.groups())) % 2 == 1

    follow("crowd.md", added={"retrain": ["--set", f"model={chips.TINY}"]}, says_yes=says_yes)
    for source in "prodes", "gfc":
        assert (pd.read_csv(f"xingu/check-{source}.csv")["loss_ha"] > 100).sum() == 40
    assert pd.read_csv("xingu/export/labels.csv")["label"].sum() == 40
    assert chips_of("xingu")["priority"].max() < 1
    assert Path("sample/estimate.html").exists()


def write_loss(folder, years, *place):
    for layer, values in ("lossyear", years), ("treecover2000", np.full_like(years, 90)):
        scenes.write_raster(folder / f"GFC-2023_{layer}.tif", np.uint8(values), *place)


def add_landsat(server, day, cleared, place):
    """A simulated scene in degrees, under the names that the presets give their assets."""
    name, rng = f"LC08_{day}", np.random.default_rng(0)
    ground = shapely.box(*place @ (0, len(cleared)), *place @ (len(cleared), 0))
    moment, facts = datetime.fromisoformat(f"{day}T13:40Z"), {"platform": "landsat-8"}
    item = pystac.Item(name, ground.__geo_interface__, list(ground.bounds), moment, facts)
    item.collection_id = "landsat-c2-l2"
    layers = {
        asset: 8000 + scenes.SPECTRA[cleared, band % 3] + rng.normal(0, 40, cleared.shape)
        for band, asset in enumerate(["blue", "green", "red", "swir16", "nir08", "swir22"])
    }
    for asset, values in (layers | {"qa_pixel": np.full(cleared.shape, products.CLEAR)}).items():
        file = server.folder / name / f"{asset}.tif"
        scenes.write_raster(file, np.uint16(values), place, "EPSG:4326")
        item.add_asset(asset, pystac.Asset(f"{server.url}/files/{name}/{asset}.tif"))
    server.items.append(item.to_dict())


def write_example(page, server):
    """The page's first pipeline, with the local catalogue for the public one."""
    pipeline = parse_yaml(blocks(page, "yaml")[0], page)
    pipeline["data"]["catalogue"] = server.url
    Path(f"{pipeline['name']}.yaml").write_text(json.dumps(pipeline))
    return pipeline


@pytest.fixture
def altamira(tmp_path, monkeypatch):
    """A catalogue with a scene a year, and the place of those. Some ground is cleared in 2020."""
    monkeypatch.chdir(tmp_path)
    cleared, place = scenes.landscape((100, 100))[1] - 1, from_origin(-52.6, -3.3, 0.003, 0.003)
    with serving(tmp_path / "served") as server:
        for year in range(2018, 2022):
            add_landsat(server, f"{year}-07-15", cleared * (year >= 2020), place)
        scenes.write_raster(tmp_path / "cleared.tif", cleared, place, "EPSG:4326")
        yield server, place


def test_cubes_and_the_tiles_of_events_are_built_from_a_catalogue(altamira):
    server, place = altamira
    write_example("scenes.md", server)
    follow("scenes.md")
    assert dossel.open_cube("cubes/cubes/altamira.zarr").sizes["time"] == 4
    assert Path("cubes/previews/altamira.jpg").exists()

    loss = np.pad(np.full((4, 4), 17), 48)
    write_loss(Path("gfc"), loss, place, "EPSG:4326")
    for name in "drivers", "landcover":
        scenes.write_raster(Path(f"{name}.tif"), np.uint8(0 * loss + 2), place, "EPSG:4326")
    Path("firms").mkdir()
    Path("firms/2017.csv").write_text(
        "latitude,longitude,brightness,frp,acq_date\n-3.45,-52.45,330,12,2017-09-01\n"
    )
    write_example("events.md", server)
    follow("events.md")
    (event,) = pd.read_csv("vietnam/tiles.csv").itertuples()
    assert (event.driver, event.fire_10km_count) == ("shifting agriculture", 1)
    assert dossel.open_cube(f"vietnam/{event.cube}").sizes["time"] == 4


def test_a_catalogue_is_monitored_and_the_crowd_confirms_its_alert(altamira):
    server, _ = altamira
    amazon = write_example("scenes.md", server) | FOREST | {"name": "amazon"}
    amazon["data"] |= {"classes": ["forest", "cleared"]}
    amazon["data"]["composite"] |= {"period": "2019/2020"}
    amazon["data"]["sites"][0] |= {"labels": "cleared.tif"}
    dossel.run(amazon)
    dossel.cut_chips(amazon, "cut")
    table = {"table": "cut/chips.csv", "image": "cut/{image}", "label": "date"}  # any two classes
    dossel.run({"name": "drivers", "task": "classification", "data": table, "model": chips.TINY})

    place, cleared = from_origin(-55.6, -6.9, 0.003, 0.003), np.pad(np.ones((14, 14), int), 60)
    for day, shown in ("2025-06-10", 0 * cleared), ("2025-08-10", cleared):
        add_landsat(server, day, shown, place)
    for file, shape in {
        "municipalities.gpkg": shapely.box(-56, -8, -55, -6),
        "prodes-until-2024.gpkg": shapely.box(-55.6, -7.3, -55.55, -7.25),
    }.items():
        scenes.write_polygons(Path(file), [("Novo Progresso", shape)], "EPSG:4326")
    write_example("monitoring.md", server)
    follow("monitoring.md", added={"monitor": ["--set", "monitor.sure=1"]}, says_yes=bool)
    assert dossel.monitor("novo-progresso.yaml", "alerts").statuses == {"confirmed": 1}
