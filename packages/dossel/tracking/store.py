"""An MLflow store, and the calls that write to it. Every call may be made twice."""

import logging
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dossel import __version__
from dossel.cube.store.folders import DiskFolder, Folder
from dossel.errors import InputError, without_credentials
from dossel.tracking.local import create_store, follow_move, sqlite_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow reads these as it is imported. By default it retries a dead server for minutes.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_KEY = "dossel.key"


@dataclass(frozen=True)
class RunName:
    """Names a run before the store has given it an id."""

    experiment: str
    key: str
    title: str | None = None
    parent: str | None = None
    """The parent's key."""


def server_uri() -> str | None:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return uri if uri.startswith(("http://", "https://", "databricks")) else None


class Store:
    """At `MLFLOW_TRACKING_URI`, or else in SQLite under `out`."""

    def __init__(self, out: Folder) -> None:
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        self._artifacts, self.uri = None, os.environ.get("MLFLOW_TRACKING_URI", "")
        if not self.uri:
            if not isinstance(out, DiskFolder):
                raise InputError(
                    f"--out is {out}, where MLflow cannot keep its SQLite file. Set "
                    "MLFLOW_TRACKING_URI to a tracking server."
                )
            self._artifacts = out.path / "mlflow" / "artifacts"
            self.uri = sqlite_uri(out.path / "mlflow" / "mlflow.db")
        self._runs: dict[str, Any] = {}
        self._experiments: dict[str, str] = {}
        # A wrong address must not cost any work. A local file waits until the inputs have passed.
        self._client = None if self._artifacts else self._connect()

    @property
    def client(self) -> "MlflowClient":
        self._client = self._client or self._connect()
        return self._client

    def _connect(self) -> "MlflowClient":
        from mlflow import MlflowClient

        for logger in "mlflow", "alembic", "urllib3":
            logging.getLogger(logger).setLevel(logging.ERROR)
        try:
            if self._artifacts:
                self._artifacts.mkdir(parents=True, exist_ok=True)
                if not (file := self._artifacts.with_name("mlflow.db")).exists():
                    create_store(file)
            client = MlflowClient(self.uri)
            if self._artifacts:
                follow_move(self._artifacts)
            client.search_experiments(max_results=1)
        except Exception as error:  # each kind of store has errors of its own
            raise self.unreachable(error) from None
        return client

    def unreachable(self, error: BaseException, comfort: str = "") -> InputError:
        if isinstance(error, InputError):
            return error
        way_out = (
            "Mend or move that file."
            if self._artifacts
            else "Check MLFLOW_TRACKING_URI, or unset it to track in the output folder."
        )
        cause = without_credentials(f"Cannot use MLflow at {self.uri} ({error})")
        return InputError(f"{cause:.600}. {comfort}{way_out}")

    def may_recover(self, error: Exception) -> bool:
        """Whether the server is away, rather than refusing the call."""
        status = getattr(error, "get_http_status_code", lambda: 500)()
        return bool(server_uri()) and not isinstance(error, InputError) and status >= 429

    def answers(self) -> bool:
        try:
            self.client.search_experiments(max_results=1)
        except Exception:  # each kind of store has errors of its own
            return False
        return True

    def run_id(self, name: RunName) -> str:
        if name.key not in self._runs:
            experiment = self._experiment(name.experiment)
            found = self.client.search_runs([experiment], f"tags.`{_KEY}` = '{name.key}'")
            tags = {_KEY: name.key, "dossel.version": __version__}
            if name.parent:
                tags["mlflow.parentRunId"] = self.run_id(RunName(name.experiment, name.parent))
            run = found[0] if found else self.client.create_run(experiment, None, tags, name.title)
            self._runs[name.key] = run.info
        return str(self._runs[name.key].run_id)

    def _experiment(self, name: str) -> str:
        if name in self._experiments:
            return self._experiments[name]
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage != "active":
                raise InputError(
                    f"The MLflow experiment '{name}' was deleted. Change the name, or run "
                    f"`mlflow experiments restore -x {found.experiment_id}`."
                )
            return self._experiments.setdefault(name, found.experiment_id)
        location = self._artifacts.as_uri() if self._artifacts else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI shows LLM traces
        return self._experiments.setdefault(
            name, self.client.create_experiment(name, location, kind)
        )

    def set_status(self, name: RunName, status: str) -> None:
        if status == "RUNNING":
            self.client.update_run(self.run_id(name), status)
        else:
            self.client.set_terminated(self.run_id(name), status)

    def log_values(
        self,
        name: RunName,
        params: Mapping[str, str],
        tags: Mapping[str, str],
        metrics: Sequence[Sequence[Any]],
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            self.run_id(name),
            [Metric(*metric) for metric in metrics],
            [Param(*param) for param in params.items()],
            [RunTag(*tag) for tag in tags.items()],
        )

    def log_epoch(self, name: RunName, metrics: Sequence[Sequence[Any]]) -> None:
        """For an epoch from a checkpoint, which a killed command may have logged already."""
        key, _, _, step = metrics[0]
        if all(
            point.step != step for point in self.client.get_metric_history(self.run_id(name), key)
        ):
            self.log_values(name, {}, {}, metrics)

    def log_files(self, name: RunName, folder: str) -> None:
        self.client.log_artifacts(self.run_id(name), folder)

    def register(self, name: RunName, tags: Mapping[str, str], crown: bool) -> None:
        """With `crown`, the model becomes the champion if there is none."""
        from dossel.tracking.registry import Registry

        registry = Registry(self, name.experiment)
        version = registry.add(self.run_id(name), tags)
        if crown and registry.champion() is None:
            registry.crown(version, "It is the first model of this name.")

    def how_to_view(self, name: RunName) -> str:
        """A link to the run on a server, or the command that serves the MLflow UI."""
        uri, run = without_credentials(self.uri), self._runs[name.key]
        if uri.startswith(("http://", "https://")):
            return f"{uri.rstrip('/')}/#/experiments/{run.experiment_id}/runs/{run.run_id}"
        beside = Path(sys.executable).with_name("mlflow")
        command = [str(beside) if beside.exists() else "mlflow", "ui", "--backend-store-uri", uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(command)}"
