"""One MLflow run. Calls go through one background thread, so training never waits for them."""

import logging
import os
import shlex
import sqlite3
import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote

from dossel import __version__
from dossel.errors import InputError, without_credentials
from dossel.tracking.names import flat_settings

# MLflow reads these as it is imported. By default it retries a dead server for minutes.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class TrackedRun:
    """Logs to `MLFLOW_TRACKING_URI`, or else to SQLite in `folder`.

    The run's id is kept in `id_file`, so that resumed training goes on in the same run.
    """

    def __init__(self, experiment: str, folder: Path, id_file: Path) -> None:
        given = os.environ.get("MLFLOW_TRACKING_URI")
        self._artifacts = None if given else folder / "artifacts"
        self._uri = given or f"sqlite:///{quote(str(folder / 'mlflow.db'), safe='/ ')}"
        self._experiment, self._id_file = experiment, id_file
        self._thread = ThreadPoolExecutor(1)
        self._calls: list[Future[Any]] = []
        self._run_id = self._experiment_id = ""

    def __enter__(self) -> Self:
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        self._start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: object, __: TracebackType | None
    ) -> None:
        status = (
            "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        )
        self._calls.append(self._thread.submit(self._client.set_terminated, self._run_id, status))
        self._thread.shutdown()
        for call in self._calls:
            if kind is None and (error := call.exception()):
                raise self._unreachable(error, "The results are complete in the output folder. ")

    def _start(self) -> None:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        for logger in "mlflow", "alembic":
            logging.getLogger(logger).setLevel(logging.ERROR)
        try:
            if self._artifacts:
                self._artifacts.mkdir(parents=True, exist_ok=True)
            self._client = MlflowClient(self._uri)
            if self._artifacts:
                _follow_move(self._artifacts)
            run = None
            with suppress(FileNotFoundError, MlflowException):
                run = self._client.get_run(self._id_file.read_text())
                self._client.update_run(run.info.run_id, "RUNNING")
            if run is None or run.info.lifecycle_stage != "active":
                run = self._client.create_run(
                    self._find_experiment(), tags={"dossel.version": __version__}
                )
            curve = self._client.get_metric_history(run.info.run_id, "epoch/loss")
            self._epochs_logged = {point.step for point in curve}
        except InputError:
            raise
        except Exception as error:  # each kind of store has errors of its own
            raise self._unreachable(error) from None
        self._run_id, self._experiment_id = run.info.run_id, run.info.experiment_id
        self._id_file.parent.mkdir(parents=True, exist_ok=True)
        self._id_file.write_text(self._run_id)

    def _find_experiment(self) -> str:
        if experiment := self._client.get_experiment_by_name(self._experiment):
            if experiment.lifecycle_stage != "active":
                raise InputError(
                    f"The MLflow experiment '{self._experiment}' was deleted. Change the "
                    f"name, or run `mlflow experiments restore -x {experiment.experiment_id}`."
                )
            return str(experiment.experiment_id)
        location = self._artifacts.as_uri() if self._artifacts else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI shows LLM traces
        return self._client.create_experiment(self._experiment, location, kind)

    def _unreachable(self, error: BaseException, comfort: str = "") -> InputError:
        way_out = (
            "Mend or move that file."
            if self._artifacts
            else "Check MLFLOW_TRACKING_URI, or unset it to track in the output folder."
        )
        cause = without_credentials(f"Cannot log to MLflow at {self._uri} ({error})")
        return InputError(f"{cause:.600}. {comfort}{way_out}")

    def _later(self, method: str, *arguments: Any, **options: Any) -> None:
        call = getattr(self._client, method)
        self._calls.append(self._thread.submit(call, self._run_id, *arguments, **options))

    def log_settings(self, settings: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """Tags may change when a run is resumed, and parameters may not."""
        from mlflow.entities import Param, RunTag

        params = [Param(*setting) for setting in flat_settings(settings)]
        self._later("log_batch", params=params, tags=[RunTag(*tag) for tag in tags.items()])

    def log_metrics(self, metrics: Iterable[tuple[str, float | None]], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        known = [Metric(name, value, now, step) for name, value in metrics if value is not None]
        self._later("log_batch", metrics=known)

    def log_epoch(self, number: int, curves: Mapping[str, float | None]) -> None:
        if number not in self._epochs_logged:
            self.log_metrics(((f"epoch/{name}", value) for name, value in curves.items()), number)

    def log_folder(self, folder: Path) -> None:
        self._later("log_artifacts", str(folder))

    @property
    def run_id(self) -> str:
        return self._run_id

    @property
    def how_to_view(self) -> str:
        """A link to the run on a server, or the command that serves the MLflow UI."""
        uri = without_credentials(self._uri)
        if uri.startswith(("http://", "https://")):
            return f"{uri.rstrip('/')}/#/experiments/{self._experiment_id}/runs/{self._run_id}"
        beside = Path(sys.executable).with_name("mlflow")
        command = [str(beside) if beside.exists() else "mlflow", "ui", "--backend-store-uri", uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(command)}"


def _follow_move(artifacts: Path) -> None:
    """MLflow stores absolute paths and has no call to change them, but output folders get moved."""
    here = artifacts.as_uri()
    with closing(sqlite3.connect(artifacts.with_name("mlflow.db"))) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (before,) in database.execute(query, ["file:%/mlflow/artifacts"]).fetchall():
            for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(update, [before, here])
