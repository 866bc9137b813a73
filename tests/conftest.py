import os
from pathlib import Path

import pytest
import shapely
from hypothesis import settings

import dossel
from tests import scenes

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # tests import MLflow themselves
for name in "MLFLOW_TRACKING_URI", "RAY_ADDRESS":
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="excuses only absent data or GPUs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        reason = report.longrepr[-1]
        if not ("no real data" in reason or "needs a GPU" in reason):
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("DOSSEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set DOSSEL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A pipeline and its results: two test sites, one with a collar, cloud and two districts."""
    folder = tmp_path_factory.mktemp("trained") / "São Félix 100% [a]"
    sites = scenes.write_sites(folder, {"a": "train", "b": "val", "c": "test"})
    sites[2]["region"] = "Pará"
    image, labels = scenes.landscape((600, 1100), seed=7)
    image[:, :40, :50] = 0
    labels[100:130, 200:260] = 9
    sites.append(scenes.write_site(folder, "d", image, labels, scenes.utm(300_000), split="test"))
    divide = 300_000 + 30 * 400
    districts = [
        ("West <b>&</b> $1$", shapely.box(290_000, 9_200_000, divide, 9_310_000)),
        ("East", shapely.box(divide, 9_200_000, 340_000, 9_310_000)),
    ]
    scenes.write_polygons(folder / "districts.gpkg", districts)
    regions = {"file": "districts.gpkg", "attribute": "name"}
    pipeline = scenes.write_pipeline(folder, sites, regions=regions)
    return pipeline, dossel.run(pipeline, folder / "out", progress=False)
