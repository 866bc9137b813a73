"""From new scenes to alerts with drivers, which later scenes and the crowd confirm or reject."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dossel.alerts.ledger import DETECTED, FILE, Ledger
from dossel.alerts.verdicts import count_hectares, settle
from dossel.config.loading import PipelineSource, load_sites
from dossel.cube.store.folders import Place
from dossel.cube.store.layout import Cube
from dossel.cube.store.record import load_cube
from dossel.progress import Progress
from dossel.report.alerts import hectares, write_alert_report
from dossel.tables import append_rows
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import Workspace, disk_folder, open_workspace
from dossel.workflows.crowd.labels import read_labels
from dossel.workflows.crowd.outlines import Outline, add_outlines
from dossel.workflows.cubes import publish_cubes, stage_cubes
from dossel.workflows.monitor.detection import detect, forget_looks, unmapped_dates
from dossel.workflows.monitor.drivers import attribute
from dossel.workflows.monitor.watch import Watch, set_watch
from dossel_crowd.campaign import RECORD

CAMPAIGN = "crowd"


@dataclass(frozen=True)
class Monitored:
    alerts: Path
    report: Path
    campaign: Path | None
    """Where doubtful alerts wait for the crowd."""
    changed: bool
    new: int
    statuses: Counter[str]


def monitor(
    pipeline: PipelineSource,
    out: Place | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Monitored:
    """Bring `alerts.gpkg`, `hectares.csv` and the report up to date with the sites' dates.

    They go to `out`, by default `runs/<name>-monitor`. With nothing new, nothing changes.
    """
    pipeline, shown = (
        load_sites(pipeline, with_workers(overrides, workers)),
        Progress(show=progress),
    )
    home = disk_folder(Path("runs", f"{pipeline.name}-monitor") if out is None else out)
    watch, campaign = set_watch(pipeline, home, shown), home.path / CAMPAIGN
    with hire_workers(pipeline.compute, address, home) as hired, open_workspace(home) as workspace:
        workspace.refuse_run()
        workspace.check_clear(watch.sources)
        ledger, setting = Ledger.open(home.path / FILE), Setting(home, hired, shown)
        before = len(ledger.rows)
        staged = stage_cubes(watch.sources, home, hired.unless_embedded(), shown)
        cubes = {cube.site: cube for cube in map(load_cube, publish_cubes(staged))}
        answers = _answers(campaign)
        settle(ledger, answers)
        count_hectares(ledger)
        for steps in unmapped_dates(cubes, ledger, watch.change.card.dates):
            forget_looks(steps, ledger)
            settle(ledger, answers)
            detect(steps, watch, ledger, workspace, setting)
            settle(ledger, answers)
            count_hectares(ledger)
            ledger.save()
        attribute(watch, cubes, ledger, setting)
        ledger.save()
        _queue(ledger, cubes, pipeline.monitor.sure, campaign, progress)
        changed = _report(watch, ledger, workspace)
    waiting = campaign if (campaign / RECORD).exists() else None
    counts = len(ledger.rows) - before, Counter(ledger.rows["status"])
    return Monitored(ledger.path, home.path / "report.html", waiting, changed, *counts)


def _answers(campaign: Path) -> dict[str, tuple[bool, str]]:
    labels = read_labels(campaign) if (campaign / RECORD).exists() else {}
    return {name: (one.yes, one.by) for name, one in labels.items() if one.yes is not None}


def _queue(
    ledger: Ledger, cubes: Mapping[str, Cube], sure: float, campaign: Path, progress: bool
) -> None:
    rows, outlines = ledger.rows, []
    doubtful = (rows["status"] == DETECTED) & ((rows["confidence"] < sure) | (sure == 1))
    for row, shape in zip(rows[doubtful].to_dict("records"), ledger.shapes[doubtful], strict=True):
        if (cube := cubes.get(row["site"])) and row["detected"] in cube.all_dates:
            dates = [day for day in (row["last_clear"], row["detected"]) if day in cube.all_dates]
            outlines.append(Outline(row["id"], shape, cube.folder.location, dates))
    if outlines:
        add_outlines(campaign, outlines, progress=progress)


def _report(watch: Watch, ledger: Ledger, workspace: Workspace) -> bool:
    """False where it is up to date."""
    stamp = ledger.digest.encode()
    if workspace.private.read("reported") == stamp and workspace.home.holds("report.html"):
        return False
    table = hectares(ledger.rows, "region", "driver").round(2).reset_index()
    append_rows(workspace.staged / "hectares.csv", table)
    dates = sorted({name.rpartition("/")[2] for name in ledger.mapped})
    facts = watch.facts | {"Dates mapped": f"{len(dates)}, up to {dates[-1]}" if dates else "none"}
    write_alert_report(workspace.staged / "report.html", watch.pipeline.name, ledger, facts)
    workspace.publish_in(workspace.home)
    workspace.private.write("reported", stamp)
    return True
