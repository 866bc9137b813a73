"""Starts a private Ray that keeps to this machine, or joins a cluster."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pickle import loads
from typing import Any

from dossel.distributed.janitor import janitor
from dossel.errors import InputError, without_credentials

# Ray reads these when it is imported, or when its processes start.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` Ray would upload the whole project
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",  # then it looks again at what nodes are left
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one is sent even when they are off
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process that only spot instances need
    "RAY_TRAIN_METRICS_ENABLED": "0",  # they feed the dashboard, which is off
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_AUTH_MODE": "token",
    "SPT_NOENV": "1",  # workers rename themselves, which would hide their home from the janitor
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# Ray's processes get a home of their own, and must still find these in the user's.
_AT_HOME = {
    "PYTHONUSERBASE": "~/.local",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "CPL_AWS_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}
_MOST_OF_A_KIND = 4096  # an autoscaler may have no limit


class WorkerLostError(RuntimeError):
    """A worker or its node died, and its group has ended."""


@dataclass(frozen=True)
class Cluster:
    """What it has, or can grow to."""

    cpus: int
    gpus: int
    nodes: tuple[int, ...]
    """The CPUs of each node that is up."""
    grows: bool = False
    scratch: Path | None = None
    """A folder that all workers see. Only an embedded Ray has one."""

    @property
    def has_several_nodes(self) -> bool:
        return len(self.nodes) > 1 or self.grows


@contextmanager
def _environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)


def has_own_ray() -> bool:
    """Whether the calling program has a Ray of its own."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _resources(scratch: Path | None = None) -> Cluster:
    import ray
    from ray._private.state import state

    now, most = ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}
    cpus, gpus = (
        int(min(max(now.get(kind, 0), most.get(kind, 0)), _MOST_OF_A_KIND))
        for kind in ("CPU", "GPU")
    )
    nodes = tuple(int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return Cluster(cpus, gpus, nodes, cpus > sum(nodes), scratch)


def on_node(node: str | None = None) -> dict[str, str]:
    """Selects a node for a task or an actor: by default, the caller's own."""
    import ray

    return {"ray.io/node-id": node or ray.get_runtime_context().get_node_id()}


def ask_other_nodes[T](question: Callable[[], T]) -> dict[str, T]:
    """Each one's answer, by its address. A node that has just died gives none."""
    import ray
    from ray.exceptions import RayError, RayTaskError

    own = ray.get_runtime_context().get_node_id()
    ask: Any = ray.remote(lambda sent: loads(sent)())  # so that a failed import is its error
    asked = {
        node["NodeManagerAddress"]: ask.options(
            num_cpus=0, label_selector=on_node(node["NodeID"])
        ).remote(ray.cloudpickle.dumps(question))
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != own
    }
    answers = {}
    for address, answer in asked.items():
        try:
            answers[address] = ray.get(answer)
        except RayTaskError as error:
            raise InputError(
                without_credentials(f"On the node {address}: {error.cause}\n")
                + "Give every node the same Dossel, and the same access to --out."
            ) from None
        except RayError:
            continue
    return answers


@contextmanager
def embedded_ray(cpus: int, gpus: int) -> Iterator[Cluster]:
    """A Ray that listens on loopback, contacts nobody, and leaves neither files nor processes."""
    with ExitStack() as stack:
        # Not under TMPDIR, which can be longer than a socket's path may be.
        base = os.environ.get("RAY_TMPDIR", "/tmp")
        folder = tempfile.mkdtemp(prefix="dossel-", dir=base)
        stack.enter_context(janitor(folder))
        scratch = Path(folder)
        # Without this file in its home, the head asks cloud metadata addresses where it is.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        (scratch / "token").write_text(secrets.token_hex(32))
        access = {"RAY_AUTH_TOKEN_PATH": str(scratch / "token"), "RAY_AUTH_TOKEN": None}
        stack.enter_context(_environment({**_ALWAYS, **_EMBEDDED, **access, "RAY_ADDRESS": None}))
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        # The calling program may have imported Ray, or used another token, before.
        stack.callback(
            setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
        )
        ray_constants.ENABLE_RAY_CLUSTER = False
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.callback(ray.shutdown)
        at_home = {
            name: os.environ.get(name, os.path.expanduser(path)) for name, path in _AT_HOME.items()
        }
        with _environment({"HOME": folder, **at_home}), _own_signal_handler(), _own_groups():
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=folder,
            )
        yield _resources(scratch)


@contextmanager
def _own_groups() -> Iterator[None]:
    """A stop that is sent to our process group must not reach Ray, whose death would end us."""
    from ray._private import services

    plain = services.ConsolePopen
    setattr(services, "ConsolePopen", partial(plain, process_group=0))  # noqa: B010
    try:
        yield
    finally:
        setattr(services, "ConsolePopen", plain)  # noqa: B010


@contextmanager
def _own_signal_handler() -> Iterator[None]:
    """`ray.init` replaces the program's handler of SIGTERM."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)


@contextmanager
def joined_ray(address: str | None) -> Iterator[Cluster]:
    """The cluster at `address`, or the one that the calling program is connected to."""
    if has_own_ray():
        with _environment(_ALWAYS):
            yield _resources()
        return
    if address and "://" in address:  # Ray Data and Ray Train do not work through Ray Client
        raise InputError(
            f"--address is '{without_credentials(address)}'. On a node of the cluster, give "
            "HEAD:6379 or `auto`. From elsewhere, send the command with `ray job submit`."
        )
    with _environment(_ALWAYS):
        import ray
        from ray.exceptions import AuthenticationError

        try:
            with _own_signal_handler():
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, AuthenticationError, ValueError) as error:
            raise InputError(
                without_credentials(f"Cannot join Ray at '{address}': {error}\n")
                + "Check the address and the token, or leave out --address to work on this machine."
            ) from None
        try:
            yield _resources()
        finally:
            ray.shutdown()
