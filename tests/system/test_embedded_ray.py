import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests import scenes
from tests.system.processes import DOSSEL, marked, read_until, started, wait_for


def run_command(pipeline, *options):
    """On two CPU workers, into `out` beside the pipeline."""
    on_cpu = ["--workers", "2", "--set", "compute.device=cpu"]
    return [*DOSSEL, "run", pipeline, "--out", pipeline.parent / "out", *on_cpu, *options]


def write_small_site(folder):
    sections = scenes.QUICK | {"train": scenes.QUICK["train"] | {"epochs": 12}}
    sites = scenes.write_sites(folder, {"a": None}, (200, 200))
    return scenes.write_pipeline(folder, sites, sections=sections)


@pytest.fixture
def pipeline(tmp_path):
    return write_small_site(tmp_path)


@pytest.mark.parametrize("before", ["", "import ray"])
def test_the_settings_are_in_place_before_ray_starts_and_gone_after(before):
    program = f"""
import json, os, pathlib, sys
{before}
from dossel.distributed.cluster import embedded_ray

def stop_at_first_process(event, arguments):
    if event == "subprocess.Popen" and "gcs_server" in str(arguments[1]):
        from ray._private.services import get_node_ip_address
        home = pathlib.Path.home()
        print(json.dumps([dict(os.environ), get_node_ip_address(), os.listdir(home)]))
        raise SystemExit

sys.addaudithook(stop_at_first_process)
home = os.environ["HOME"]
try:
    with embedded_ray(1, 0):
        pass
finally:
    assert os.environ["HOME"] == home and "RAY_AUTH_TOKEN_PATH" not in os.environ
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    environment, address, at_home = json.loads(printed)
    assert ipaddress.ip_address(address).is_loopback
    assert "ray_bootstrap_config.yaml" in at_home
    assert not Path(environment["HOME"]).exists()
    assert environment["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")
    assert environment["RAY_AUTH_MODE"] == "token"
    for name in "USAGE_STATS_ENABLED", "ENABLE_WINDOWS_OR_OSX_CLUSTER", "ENABLE_UV_RUN_RUNTIME_ENV":
        assert environment[f"RAY_{name}"] == "0"


def confined():
    """A network with an ordinary-looking interface and route that lead nowhere.

    Without them Ray would have no other address to choose, and the test could not fail.
    """
    script = (
        "ip link set lo up && ip link add out type veth peer name end && ip link set out up"
        " && ip link set end up && ip addr add 192.0.2.7/24 dev out"
        ' && ip route add default dev out && exec "$@"'
    )
    command = ["unshare", "--net", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs the right to make a network namespace")
    return command


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """The folder and the output of an undisturbed run, whose sockets were traced."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    folder = tmp_path_factory.mktemp("traced")
    trace, home = folder / "trace", folder / "home"
    home.mkdir()
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-s", "0", "-e", calls, "-o", trace]
    command = [*confined(), *strace, *run_command(write_small_site(folder))]
    with started(command, folder, HOME=str(home), MLFLOW_DISABLE_TELEMETRY="") as process:
        printed = process.communicate()[0]
        assert process.returncode == 0, printed
        assert marked(folder) == []
    return folder, printed


def test_two_workers_train_on_a_small_site_and_keep_to_loopback(traced):
    folder, printed = traced
    trace, home = folder / "trace", folder / "home"
    scores = json.loads((folder / "out/metrics.json").read_text())["test"]["overall"]
    assert scores["macro_f1"] > 0.85
    assert not re.search("Traceback|WARNING|ERROR|Warning| E \\d", printed), printed
    assert not [path for path in home.rglob("*") if "ray" in str(path.relative_to(home))]

    lines = trace.read_text().splitlines()
    address = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
    contacts = [line for line in lines if " bind(" not in line and address.search(line)]
    listeners = [line for line in lines if re.search(r" listen\(\d+<TCP", line)]
    assert len(contacts) > 20
    assert len(listeners) > 5
    loopback = re.compile(r'[\[":](127\.0\.0\.\d+|::1)[\]":]')
    assert [line for line in contacts if not loopback.search(address.search(line)[0])] == []
    assert [line for line in listeners if not loopback.search(line)] == []


@pytest.mark.parametrize(
    ("moment", "stop"),
    [("Starting Ray", signal.SIGINT), ("Epoch 1/", signal.SIGINT), ("Epoch 1/", signal.SIGTERM)],
)
def test_a_stopped_run_leaves_no_process(pipeline, tmp_path, moment, stop):
    command = run_command(pipeline, "--set", "train.epochs=999")
    with started(command, tmp_path) as process:
        read_until(process, moment)
        wait_for(lambda: len(marked(tmp_path)) > 3)
        os.killpg(process.pid, stop)
        printed = process.communicate()[0]
        assert marked(tmp_path) == []
    assert process.returncode == 130, printed
    assert "Traceback" not in printed
    (run,) = MlflowClient(f"sqlite:///{tmp_path}/out/mlflow/mlflow.db").search_runs(["1"])
    assert run.info.status == "KILLED"


def test_a_killed_run_resumes_to_the_model_of_an_undisturbed_one(pipeline, traced, tmp_path):
    command = run_command(pipeline)
    with started(command, tmp_path) as process:
        read_until(process, "Epoch 2/")
        process.kill()
        wait_for(lambda: not marked(tmp_path))
    with started(command, tmp_path) as process:
        printed = process.communicate()[0]
    assert "Resuming after epoch" in printed
    assert "Epoch 1/" not in printed
    assert "Epoch 12/" in printed
    assert scenes.digests(tmp_path / "out/model") == scenes.digests(traced[0] / "out/model")
    client = MlflowClient(f"sqlite:///{tmp_path}/out/mlflow/mlflow.db")
    (run,) = client.search_runs(["1"])
    assert run.info.status == "FINISHED"
    assert sorted(p.step for p in client.get_metric_history(run.info.run_id, "epoch/loss")) == [
        *range(1, 13)
    ]
