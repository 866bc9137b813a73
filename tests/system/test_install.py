"""Installs Dossel as a stranger would, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.test_docs import ROOT

UV = shutil.which("uv", path=f"{ROOT / '.tools/bin'}:{os.environ['PATH']}")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as an index would have it."""
    if not UV:
        pytest.skip("needs uv, which `make setup` installs")
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "-q", "--python", sys.executable, "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_template_page_and_pipeline(wheel):
    wanted = {
        prefix + str(file.relative_to(ROOT / folder))
        for folder, prefix in [("packages", ""), ("pipelines", "dossel_pipelines/")]
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and file.suffix != ".pyc" and "__pycache__" not in file.parts
    }
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


def test_the_demo_runs_on_two_workers_with_only_the_declared_dependencies(wheel, tmp_path):
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    pins = ROOT / "requirements/dev.txt"
    install = [UV, "pip", "install", "-q", "--python", tmp_path / "env", "-c", pins, wheel]
    subprocess.run(install, check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    demo = [tmp_path / "env/bin/dossel", "demo", "--workers", "2"]
    subprocess.run(demo, cwd=tmp_path, env=environment, check=True)
    scores = json.loads((tmp_path / "runs/demo/metrics.json").read_text())["test"]["overall"]
    assert scores["classes"]["cleared"]["f1"] > 0.85
    shutil.rmtree(tmp_path / "env")
