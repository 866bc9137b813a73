"""Each command calls one workflow, and returns the text to print."""

import shlex
import textwrap
from argparse import Namespace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dossel
from dossel.errors import listing

if TYPE_CHECKING:
    from dossel import ChipPipeline, Pipeline, Results
    from dossel.workflows.inventory import Input
    from dossel.workflows.monitor import Monitored

_MOST_SITES_PRINTED = 12


def demo(options: Namespace) -> str:
    results = dossel.demo(options.out, workers=options.workers)
    if not options.loop:
        return _summary(results)
    from dossel.workflows.demo.loop import demo_loop

    return f"{_summary(results)}\n\n{_alerts(demo_loop(Path(results.out)))}"


def studies(options: Namespace) -> str:
    folder = dossel.studies(options.folder)
    return as_table({"Pipelines": str(folder), "Simulated data": str(folder / "simulated")})


def init(options: Namespace) -> str:
    drafted = dossel.init(options.folder, options.out)
    lines = [f"Found {drafted.found}.", *drafted.notes, f"Wrote {drafted.pipeline}"]
    if drafted.questions:
        lines += ["", "Fill in these blanks. The file's comments give the evidence."]
        for question in dict.fromkeys(drafted.questions.values()):
            keys = [key for key, asked in drafted.questions.items() if asked == question]
            lines.append(f"  {listing(keys, 3)}: {question}")
    return "\n".join([*lines, "", f"Next: dossel check {shlex.quote(str(drafted.pipeline))}"])


def check(options: Namespace) -> str:
    checked = dossel.check(_pipeline(options), options.out, whole=options.whole)
    parts = [
        f"Site {name}\n{textwrap.indent(as_table(rows), '  ')}"
        for name, rows in islice(checked.sites.items(), _MOST_SITES_PRINTED)
    ]
    if more := len(checked.sites) - len(parts):
        parts.append(f"The report has {more:,} more.")
    notes = "".join(f"Note: {note}\n" for note in checked.notes)
    verdict = f"{notes}No fault was found. Look at the pictures in {checked.report}"
    return "\n\n".join([*parts, as_table(checked.facts), verdict])


def schema(options: Namespace) -> str:
    from dossel.config.json_schema import schema_text

    return schema_text()


def run(options: Namespace) -> str:
    pipeline = _pipeline(options)
    return _summary(dossel.run(pipeline, options.out, **_where(options)))


def predict(options: Namespace) -> str:
    pipeline = _pipeline(options)
    return _summary(dossel.predict(options.model, pipeline, options.out, **_where(options)))


def tune(options: Namespace) -> str:
    how = {name: getattr(options, name) for name in ("trials", "search", "parallel", "seed")}
    how |= {"stop_early": not options.no_early_stop, **_where(options)}
    tuned = dossel.tune(_pipeline(options), options.space, options.out, **how)
    best = tuned.best
    rows = {"Best": f"trial {best.number}, validation {tuned.score_name} {_score(best.score)}"}
    rows |= {f"  {key}": str(value) for key, value in best.settings.items()}
    places = {"Pipeline": tuned.best_pipeline, "Report": tuned.report}
    return as_table(
        rows | {k: str(v) for k, v in places.items()} | {"MLflow UI": tuned.mlflow_view}
    )


def retrain(options: Namespace) -> str:
    done = dossel.retrain(_pipeline(options), options.out, margin=options.margin, **_where(options))
    if done.version is None:
        return f"{done.reason} Nothing was done."
    return f"Version {done.version} is {done.decision}. {done.reason}\nResults: {done.out}"


def champion(options: Namespace) -> str:
    found = dossel.champion(
        _pipeline(options), options.out, to=options.to, rollback=options.rollback
    )
    rows = {}
    for version in found.versions:
        tags, reigns = version.tags, version.number == found.champion
        told = tags.get("crowned") or tags.get("reason", "It has not challenged a champion.")
        standing = "champion" if reigns else "former" if "crowned" in tags else tags.get("decision")
        rows[f"{version.number} {standing or ''}"] = told
    return as_table(rows) if rows else f"No model is registered as '{found.name}'."


def monitor(options: Namespace) -> str:
    return _alerts(dossel.monitor(_pipeline(options), options.out, **_where(options)))


def _alerts(done: "Monitored") -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(done.statuses.items()))
    news = f"{done.new:,} new" if done.changed else "nothing has changed"
    rows = {"Alerts": f"{counts or 'none'}; {news}", "File": str(done.alerts)}
    rows["Report"] = str(done.report)
    if done.campaign:
        rows["Crowd"] = f"dossel crowd serve {shlex.quote(str(done.campaign))}"
    return as_table(rows)


def flush(options: Namespace) -> str:
    dossel.flush(options.out)
    return "MLflow has all records."


def cube_build(options: Namespace) -> str:
    if options.dry_run:
        return _inventory(dossel.list_inputs(_pipeline(options)))
    if not options.out:
        raise dossel.InputError("`cube build` needs --out DIR, or --dry-run. Give one.")
    cubes = dossel.build_cubes(_pipeline(options), options.out, **_where(options))
    return "\n".join(map(str, cubes))


def cube_info(options: Namespace) -> str:
    from dossel.cube.describe import describe_cube

    return as_table(describe_cube(options.cube))


def events(options: Namespace) -> str:
    settings = {"overrides": _overrides(options), "dry_run": options.dry_run, **_where(options)}
    return str(dossel.find_events(options.pipeline, options.out, **settings))


def chips(options: Namespace) -> str:
    return str(dossel.cut_chips(_pipeline(options), options.out, **_where(options)))


def fetch(options: Namespace) -> str:
    fetched = dossel.fetch(_pipeline(options))
    return (
        f"Ready: {', '.join(fetched)}" if fetched else "This pipeline uses no pretrained weights."
    )


def compare(options: Namespace) -> str:
    if options.set and not options.pipeline:
        raise dossel.InputError("--set changes a pipeline. Give --pipeline too, or leave it out.")
    pipeline = options.pipeline and _pipeline(options)
    result = dossel.compare(
        options.candidates, options.out, pipeline=pipeline, block=options.block, **_where(options)
    )
    rows = {}
    for name, model in result["models"].items():
        f1 = model["intervals"]["f1"]
        rows[name] = "F1 " + (
            "undefined"
            if f1["value"] is None
            else "{value:.3f} ({low:.3f} to {high:.3f})".format(**f1)
        )
    rows |= {f"Note {number}": note for number, note in enumerate(result["notes"], start=1)}
    return as_table(rows | {"Report": str(Path(options.out, "comparison.html"))})


def area_sample(options: Namespace) -> str:
    design = {"precision": options.precision, "fewest": options.fewest, "seed": options.seed}
    return str(dossel.draw_sample(options.maps, options.out, **design))


def area_estimate(options: Namespace) -> str:
    result = dossel.estimate_area(options.answers, sample=options.sample)
    answers = Path(options.answers)
    folder = Path(options.sample or (answers if answers.is_dir() else answers.parent))
    return area_summary(result, folder)


def area_summary(result: dict[str, Any], folder: Path) -> str:
    line = "{ha:,.1f} ha; 95% interval {low_ha:,.1f} to {high_ha:,.1f}; mapped {mapped_ha:,.1f}"
    rows = {name: line.format(**found) for name, found in result["overall"]["classes"].items()}
    return as_table(rows | {"Report": str(folder / "estimate.html")})


def clearings(options: Namespace) -> str:
    return str(
        dossel.find_clearings(options.maps, options.out, min_ha=options.min_ha, known=options.known)
    )


def _pipeline(options: Namespace) -> "Pipeline | ChipPipeline":
    from dossel.workflows.common.idle import load_for_run

    return load_for_run(options.pipeline, _overrides(options), progress=True)


def _overrides(options: Namespace) -> dict[str, Any]:
    from dossel.config.loading import parse_yaml

    return {key: parse_yaml(value, f"--set {key}") for key, value in options.set}


def _where(options: Namespace) -> dict[str, Any]:
    return {"workers": options.workers, "address": options.address}


def _summary(results: "Results") -> str:
    rows, probed = {}, "probe_after" in results.metrics
    for split, scores in list(results.metrics.items())[: None if probed else 1]:
        overall = scores["overall"]
        if not scores["sites"]:
            named = {"F2": "f2", "macro F1": "macro_f1", "accuracy": "accuracy"}
            rows[split] = "; ".join(
                f"{name} {_score(overall[key])}" for name, key in named.items() if key in overall
            )
            continue
        for name, of_class in list(overall["classes"].items())[1:]:
            rows[f"{split}, {name}"] = (
                f"F1 {_score(of_class['f1'])}; {of_class['mapped_ha']:,.0f} ha mapped, "
                f"{of_class['reference_ha']:,.0f} ha in the reference"
            )
    rows |= {"Results": str(results.out), "Report": str(results.report)}
    if results.maps:
        rows["Maps"] = f"{results.out}/{'maps' if results.areas else 'scores'}"
    if results.predictions:
        rows["Predictions"] = str(results.predictions)
    rows["Model"] = str(results.model)
    if results.mlflow_view:
        rows["MLflow UI"] = results.mlflow_view
    return as_table(rows)


def _score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _inventory(inputs: "list[Input]") -> str:
    lines = []
    for (site, date), entries in groupby(inputs, lambda entry: (entry.site, entry.date)):
        lines.append(f"{site}, {date}")
        for entry in entries:
            cloud = "" if entry.cloud is None else f"{entry.cloud:.0f}% cloud"
            lines.append(
                f"  {entry.day or '':10}  {cloud:>10}  {entry.bytes / 1e6:9,.1f} MB  {entry.name}"
            )
    total = (
        f"{len(inputs)} inputs, about {sum(entry.bytes for entry in inputs) / 1e6:,.1f} MB to read"
    )
    paid = sum(entry.bytes for entry in inputs if entry.requester_pays)
    return "\n".join([*lines, total + f", {paid / 1e6:,.1f} MB of it billed by AWS" * bool(paid)])


def as_table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:<{width}}  {value}" for label, value in rows.items())
