"""The record of a sweep: a file for each trial, from which a sweep carries on."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from dossel.cube.store.folders import Folder, storage_faults
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.tuning.space import Draws

FORMAT_VERSION = 1

type Status = Literal["running", "finished", "stopped", "failed"]


@dataclass
class Trial:
    number: int
    """From 1."""
    draws: Draws
    settings: dict[str, Any]
    status: Status = "running"
    curve: list[tuple[float, float]] = field(default_factory=list)
    """After each epoch: the share of training that is done, and the best score so far."""
    score: float | None = None
    """On validation data."""
    seconds: float = 0
    fault: str = ""


def save_trial(folder: Folder, trial: Trial) -> None:
    content = json.dumps({"format_version": FORMAT_VERSION, **asdict(trial)})
    with storage_faults("write to", folder):
        folder.write(f"{trial.number}.json", content.encode(), durably=True)


def load_trials(folder: Folder) -> dict[int, Trial]:
    trials = []
    for content in Threads(16)(folder.read, [k for k in folder.sizes() if k.endswith(".json")]):
        saved = json.loads(content or b"")
        if (version := saved.pop("format_version")) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has sweep format {version}, and this Dossel reads up to "
                f"{FORMAT_VERSION}. Upgrade Dossel, or give another --out."
            )
        trials.append(Trial(**saved))
    return {trial.number: trial for trial in sorted(trials, key=lambda trial: trial.number)}


def best_trial(trials: list[Trial]) -> Trial | None:
    """Among those that trained to the end."""
    whole = [trial for trial in trials if trial.status == "finished" and trial.score is not None]
    return max(whole, key=lambda trial: trial.score or 0, default=None)
