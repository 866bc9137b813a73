"""A SeaweedFS on loopback, as an S3 server that checks credentials."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.system.processes import free_ports, wait_for

SECRET = "secret-of-the-test"
_PARTS = "master", "volume", "filer", "s3"


@contextmanager
def seaweedfs(folder, bucket):
    """Yields the environment that leads to it, and a client."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed`")
    keys = {"accessKey": "tester", "secretKey": SECRET}
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.config": folder / "s3.json",
    }
    options |= {
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "s3.port.iceberg": 0,
        "master.raftHashicorp": "true",
    }
    command = [
        "weed",
        "server",
        "-s3",
        *(f"-{key}={value}" for key, value in (options | ports).items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    access = {"aws_access_key_id": "tester", "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **access)

    def ready():
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=bucket)
            return client.put_object(Bucket=bucket, Key="ready", Body=bytes(2048))
        except (BotoCoreError, ClientError):
            return False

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
