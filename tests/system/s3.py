"""A SeaweedFS on loopback, as an S3 server that checks credentials."""

import shutil
import subprocess
from contextlib import contextmanager

import boto3
import pytest

from cluster.local import has_bucket, seaweedfs_command
from tests.system.processes import free_ports, wait_for

SECRET = "secret-of-the-test"
_PARTS = "master", "volume", "filer", "s3"


@contextmanager
def seaweedfs(folder, bucket):
    """Yields the environment that leads to it, and a client."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed`")
    names = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = seaweedfs_command(folder, "127.0.0.1", "tester", SECRET, ports)
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    access = {"aws_access_key_id": "tester", "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **access)

    def ready():
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        return has_bucket(client, bucket)

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as server,
    ):
        try:
            wait_for(ready)
            environment = {name.upper(): value for name, value in access.items()}
            yield (
                environment | {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"},
                client,
            )
        finally:
            server.kill()
