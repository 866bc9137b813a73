"""The files in cluster/, against the schemas that can be installed."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from dossel import InputError
from dossel.cli.arguments import make_parser
from dossel.cube.store.folders import DiskFolder
from dossel.distributed.cluster import Cluster
from dossel.workflows.common.cluster_checks import check_out, unseen_input

ROOT = Path(__file__).parents[1]
MANIFESTS = [
    document
    for path in sorted(ROOT.glob("cluster/kubernetes/*.yaml"))
    for document in YAML(typ="safe").load_all(path)
]
BY_KIND = {manifest["kind"]: manifest["spec"] for manifest in MANIFESTS}


def pod_templates(spec):
    groups = [spec.get("headGroupSpec"), *spec.get("workerGroupSpecs", ())]
    return [group["template"] for group in groups if group] or [spec["submitterPodTemplate"]]


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_manifests_and_the_pods_in_kuberays_fit_the_kubernetes_schemas(manifest):
    parts = [manifest]
    if manifest["apiVersion"] == "ray.io/v1":
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": manifest["metadata"]}
        parts = [pod | template for template in pod_templates(manifest["spec"])]
    for part in parts:
        kubernetes_validate.validate(part, "1.34", strict=True)
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(part | {"spec": part["spec"] | {"slip": 1}}, "1.34", True)


def test_the_jobs_are_dossel_commands_for_the_pinned_ray():
    (submitter,) = BY_KIND["CronJob"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    for command in submitter["args"], BY_KIND["RayJob"]["entrypoint"].split():
        assert make_parser().parse_args(command[1:]).out.startswith("s3://")
    pinned = (ROOT / "requirements/dev.txt").read_text().split()
    assert f"ray=={BY_KIND['RayCluster']['rayVersion']}" in pinned


def test_their_lone_head_trusts_no_local_path_to_the_nodes_to_come(tmp_path):
    waiting = Cluster(96, 8, (0,), grows=True)
    with pytest.raises(InputError, match="yet to start"):
        check_out(waiting, DiskFolder(tmp_path))
    assert unseen_input(waiting, [tmp_path / "a.tif"])
    assert not unseen_input(waiting, [tmp_path / "working_dir_files/job/a.tif"])


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(files("ray").joinpath("autoscaler/ray-schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(ROOT / "cluster/aws.yaml"), schema)


def test_the_dockerfile_passes_hadolint():
    command = [Path(sys.executable).with_name("hadolint"), ROOT / "cluster/Dockerfile"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
