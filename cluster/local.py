"""A Ray cluster of several nodes on one Linux machine, with an S3 server and an MLflow server.

Usage, as root: .venv/bin/python cluster/local.py [--nodes N] [--cpus N] [--folder DIR]

Each host has its own network, processes and work folder, and no route beyond this machine.
It needs `ip`, `unshare`, and SeaweedFS's `weed`.
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import boto3
import requests
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock, Timeout

NETWORK, BRIDGE, BUCKET = "10.213.7", "dossel-bridge", "dossel"
WORK = Path("/run/dossel-host")
"""Where each host sees its own work folder."""
_BIN = Path(sys.executable).parent
_ENTER = """
mount --bind "$1" {work} && mount -t tmpfs none "$1/.." && mount -t tmpfs none /dev/shm &&
mount --bind {work}/hosts /etc/hosts && shift && cd {work} && exec "$@"
"""


def missing():
    """What this machine lacks for a local cluster, if anything."""
    absent = [name for name in ("ip", "unshare", "weed") if not shutil.which(name)]
    return " and ".join(absent + ["root"] * (os.geteuid() != 0))


def seaweedfs_command(folder, address, key, secret, ports):
    user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    user["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = {"dir": ".", "ip": address, "ip.bind": address, "s3.config": "s3.json", **ports}
    options |= {"master.telemetry": "false", "master.raftHashicorp": "true", "s3.port.iceberg": 0}
    options |= {"master.volumeSizeLimitMB": 256, "volume.max": 0}
    return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


def has_bucket(client, bucket):
    """Makes it, and tells whether it takes writes yet."""
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=bucket)
        return bool(client.put_object(Bucket=bucket, Key="ready", Body=bytes(2048)))
    except (BotoCoreError, ClientError):
        return False


class LocalCluster:
    def __init__(self, folder, nodes=2, cpus=1):
        self.folder, self.cpus = Path(folder).absolute(), cpus
        self.nodes = [f"node{number + 1}" for number in range(nodes)]
        hosts = ["s3", "mlflow", "head", *self.nodes]
        self.addresses = {host: f"{NETWORK}.{number}" for number, host in enumerate(hosts, start=2)}
        self.environment = {
            "RAY_API_SERVER_ADDRESS": f"http://{self.addresses['head']}:8265",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "AWS_ENDPOINT_URL": f"http://{self.addresses['s3']}:8333",
            "AWS_ACCESS_KEY_ID": "dossel",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_URI": f"http://{self.addresses['mlflow']}:5000",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "NO_PROXY": ",".join(self.addresses.values()),
        }
        access = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        self.s3 = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            **{name.lower(): self.environment[name] for name in access},
        )
        self._running, self._lock = {}, FileLock("/run/dossel-local.lock")

    def __enter__(self):
        self._lock.acquire(timeout=0)
        try:
            self._remove_network()  # one that was killed leaves its own behind
            self._make_network()
            for host in self.addresses:
                self.start(host)
            self.wait_until_whole()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._remove_network()
        for process in self._running.values():
            process.wait()
        self._lock.release()

    def start(self, host):
        home = self.folder / host
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        # Without this file in its home, Ray's head asks cloud metadata addresses where it is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        names = [f"{address} {name}" for name, address in self.addresses.items()]
        (home / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
        own = {
            "PATH": f"{_BIN}:{os.environ['PATH']}",
            "HOME": str(WORK),
            "TMPDIR": str(WORK / "tmp"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_health_check_period_ms": "1000",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "GLOO_SOCKET_IFNAME": "eth0",
            "NCCL_SOCKET_IFNAME": "eth0",
        }
        # The first process of a namespace takes all the others with it.
        apart = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = f"hostname {host} && {_ENTER.format(work=WORK).strip()}"
        command = [*apart, "sh", "-c", script, "sh", home, *self._command(host)]
        with (self.folder / f"{host}.log").open("a") as log:
            self._running[host] = subprocess.Popen(
                ["ip", "netns", "exec", f"dossel-{host}", *map(str, command)],
                env=self.environment | own,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, host):
        """As by a power cut."""
        _kill_all(f"dossel-{host}")
        self._running.pop(host).wait()

    def processes(self, host):
        return _pids(f"dossel-{host}")

    def wait_until_whole(self, seconds=240):
        deadline = time.monotonic() + seconds
        while not self._is_whole():
            for host, process in self._running.items():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{host} did not start. See the logs in {self.folder}.")
            time.sleep(1)

    def _is_whole(self):
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        with requests.Session() as session, suppress(requests.RequestException, KeyError):
            session.trust_env = False
            session.get(f"{self.environment['MLFLOW_TRACKING_URI']}/health", timeout=5)
            ray = f"{self.environment['RAY_API_SERVER_ADDRESS']}/api/v0/nodes"
            nodes = session.get(ray, headers=token, timeout=5).json()["data"]["result"]["result"]
            alive = sum(node["state"] == "ALIVE" for node in nodes)
            return alive == 1 + len(self.nodes) and has_bucket(self.s3, BUCKET)
        return False

    def _command(self, host):
        address, head = self.addresses[host], self.addresses["head"]
        if host == "s3":
            access = (self.environment[f"AWS_{n}"] for n in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
            return seaweedfs_command(self.folder / host, address, *access, {})
        if host == "mlflow":
            stores = "--backend-store-uri=sqlite:///mlflow.db"
            files = f"--artifacts-destination=s3://{BUCKET}/mlflow"
            origin = f"--cors-allowed-origins={self.environment['MLFLOW_TRACKING_URI']}"
            return ["mlflow", "server", stores, files, origin, f"--host={address}", "--workers=1"]
        ray = ["ray", "start", "--block", f"--node-ip-address={address}"]
        ray += ["--object-store-memory=600000000"]
        if host == "head":
            return [*ray, "--head", "--num-cpus=0", "--num-gpus=0", f"--dashboard-host={head}"]
        return [*ray, f"--address={head}:6379", f"--num-cpus={self.cpus}", "--num-gpus=0"]

    def _make_network(self):
        WORK.mkdir(exist_ok=True)
        _ip(f"link add {BRIDGE} type bridge")
        _ip(f"address add {NETWORK}.1/24 dev {BRIDGE}")
        _ip(f"link set {BRIDGE} up")
        for host, address in self.addresses.items():
            name = f"dossel-{host}"
            _ip(f"netns add {name}")
            _ip(f"link add {name} type veth peer name eth0 netns {name}")
            _ip(f"link set {name} master {BRIDGE} up")
            _ip(f"-n {name} address add {address}/24 dev eth0")
            for device in "lo", "eth0":
                _ip(f"-n {name} link set {device} up")

    def _remove_network(self):
        for namespace in Path("/run/netns").glob("dossel-*"):
            _kill_all(namespace.name)
            _ip(f"link delete {namespace.name}", check=False)
            _ip(f"netns delete {namespace.name}")
        _ip(f"link delete {BRIDGE}", check=False)


def _ip(arguments, check=True):
    done = subprocess.run(["ip", *arguments.split()], capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(f"`ip {arguments}` failed: {done.stderr}")
    return done.stdout


def _pids(namespace):
    return [int(pid) for pid in _ip(f"netns pids {namespace}").split()]


def _kill_all(namespace):
    for pid in _pids(namespace):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=2, help="beside the head (default: 2)")
    parser.add_argument("--cpus", type=int, default=1, help="of each node (default: 1)")
    parser.add_argument("--folder", type=Path, default=Path("runs/cluster"))
    options = parser.parse_args()
    if lacking := missing():
        parser.error(f"this needs {lacking}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting", flush=True)
    try:
        with LocalCluster(options.folder, options.nodes, options.cpus) as cluster:
            file = cluster.folder / "environment.sh"
            file.touch(0o600)
            os.chown(file, int(os.environ.get("SUDO_UID", 0)), -1)
            settings = cluster.environment.items()
            file.write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in settings))
            print(f"Ready. In another shell: source {shlex.quote(str(file))}")
            print(
                f"MLflow: {cluster.environment['MLFLOW_TRACKING_URI']}. Ctrl-C ends it.", flush=True
            )
            signal.pause()
    except KeyboardInterrupt:
        print("Stopped")
    except Timeout:
        parser.error("a local cluster is running already")


if __name__ == "__main__":
    main()
