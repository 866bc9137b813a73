"""Applies a saved model to new sites."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.cube.store.folders import DiskFolder
from dossel.errors import listing
from dossel.inference.results import gather_index
from dossel.models.chips.card import ChipCard
from dossel.models.folder import load_any_card, load_chip_card, load_network
from dossel.progress import Progress
from dossel.sampling.splits import Split, whole_site
from dossel.workflows.cautions import label_cautions, seen_cautions
from dossel.workflows.chip_models.predict import predict_chips
from dossel.workflows.chip_models.sweep import sweep
from dossel.workflows.compute import hire_workers, with_workers
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.mapping import SiteToMap, map_sites
from dossel.workflows.modelling import matched_to
from dossel.workflows.results import Results, data_fingerprint, write_findings
from dossel.workflows.sites import check_imagery, find_regions, survey_sites
from dossel.workflows.workspace import open_workspace


def predict(
    model: str | os.PathLike[str],
    pipeline: PipelineSource,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Map every site of `pipeline` with the model folder `model`, and score those with labels.

    Bands and classes are matched to the model's by name. Maps hold the model's class positions.
    A chip model predicts every row of a table, or sweeps the sites.
    """
    model, shown = Path(model).expanduser().absolute(), Progress(show=progress)
    card = load_any_card(model)
    load_network(model)
    pipeline = load_pipeline(pipeline, with_workers(overrides, workers))
    if isinstance(pipeline, ChipPipeline):
        return predict_chips(model, load_chip_card(model), pipeline, os.fspath(out), address, shown)
    if isinstance(card, ChipCard):
        return sweep(model, card, pipeline, os.fspath(out), address, shown)
    pipeline = matched_to(pipeline, card)
    sources = find_all_sources(pipeline, shown, only=card.bands)
    check_imagery(sources, card.dates, card.pixel_metres, "the model's training imagery")
    regions = find_regions(pipeline, sources)
    with hire_workers(pipeline.compute, address) as hired, open_workspace(out) as workspace:
        workspace.refuse_run()
        workspace.check_clear(sources)
        new = stage_cubes(sources, DiskFolder(workspace.out), hired.unless_embedded(), shown)
        cubes = [one.cube for one in new]
        declared, sites = {site.name: site for site in pipeline.data.sites}, []
        for survey in survey_sites(sources, cubes, card.bands, shown):
            site = declared[survey.site]
            split = site.split or "test"
            scored = [Split[split.upper()]] if survey.cube.labelled else []
            table = whole_site(survey, split)
            sites.append(SiteToMap(survey, table, scored, True, site.region, regions[site.name]))
        outcome = map_sites(model, sites, pipeline.map, workspace.staged, hired, shown)
        outcome.notes += label_cautions(sources) + seen_cautions(
            [one.survey for one in sites if Split.TEST in one.scored], card
        )
        facts = {"Ran on": str(hired), "Data fingerprint": data_fingerprint(cubes)}
        write_findings(workspace.staged, pipeline, model, outcome, facts, shown)
        if others := gather_index(workspace.staged, workspace.out):
            shown.note(
                f"Note: later commands will pass over another model's maps of {listing(others)}."
            )
        publish_cubes(new)
        workspace.publish("maps", gather=True)
    return Results.of(workspace.out, model, outcome)
