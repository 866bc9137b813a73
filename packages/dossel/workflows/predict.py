"""Applies a saved model to new sites."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.config.schema import Pipeline
from dossel.cube.store.folders import Place, open_folder
from dossel.errors import listing
from dossel.inference.results import gather_index
from dossel.models.chips.card import ChipCard
from dossel.models.folder import ModelCard, load_any_card, load_chip_card, load_network
from dossel.progress import Progress
from dossel.sampling.splits import Split, whole_site
from dossel.workflows.chip_models.predict import predict_chips
from dossel.workflows.chip_models.scan import scan
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.model_sources import local_model
from dossel.workflows.common.results import Results, data_fingerprint, write_findings
from dossel.workflows.common.stages import Conclusion, Setting
from dossel.workflows.common.workspace import open_workspace
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.site_models.cautions import label_cautions, seen_cautions
from dossel.workflows.site_models.mapping import SiteToMap, map_sites
from dossel.workflows.site_models.modelling import matched_to
from dossel.workflows.site_models.sites import check_imagery, find_regions, survey_sites


def predict(
    model: str | os.PathLike[str],
    pipeline: PipelineSource,
    out: Place,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Map every site of `pipeline` with `model`, and score those with labels.

    `model` is a folder, here or on S3, or is registered, as in `models:/xingu@champion`.
    Bands and classes are matched to the model's by name. Maps hold the model's class positions.
    A chip model predicts every row of a table, or scans the sites.
    """
    home, shown, named = open_folder(out), Progress(show=progress), os.fspath(model)
    folder = local_model(named, Path.cwd(), home)
    card = load_any_card(folder)
    load_network(folder)  # so that damaged weights are found before cubes are built
    pipeline = load_pipeline(pipeline, with_workers(overrides, workers))
    with hire_workers(pipeline.compute, address, home) as hired:
        setting = Setting(home, hired, shown)
        if isinstance(pipeline, ChipPipeline):
            found = predict_chips(folder, load_chip_card(folder), pipeline, setting)
        elif isinstance(card, ChipCard):
            found = scan(folder, card, pipeline, setting)
        else:
            found = _map(folder, card, pipeline, setting)
    return Results.of(home, found, model=named if ":/" in named else folder)


def _map(model: Path, card: ModelCard, pipeline: Pipeline, setting: Setting) -> Conclusion:
    hired, shown = setting.workers, setting.progress
    pipeline = matched_to(pipeline, card)
    sources = find_all_sources(pipeline, shown, only=card.bands)
    check_imagery(sources, card.dates, card.pixel_metres, "the model's training imagery")
    regions = find_regions(pipeline, sources)
    with open_workspace(setting.home) as workspace:
        workspace.refuse_run()
        workspace.check_clear(sources)
        builders = hired.unless_embedded()
        new = stage_cubes(sources, workspace.home, builders, shown)
        cubes = [one.cube for one in new]
        declared, sites = {site.name: site for site in pipeline.data.sites}, []
        for survey in survey_sites(sources, cubes, card.bands, shown, builders.for_blocks(shown)):
            site = declared[survey.site]
            split = site.split or "test"
            scored = [Split[split.upper()]] if survey.cube.labelled else []
            table = whole_site(survey, split)
            sites.append(SiteToMap(survey, table, scored, True, site.region, regions[site.name]))
        outcome = map_sites(model, sites, pipeline.map, workspace, hired, shown)
        outcome.notes += label_cautions(sources) + seen_cautions(
            [one.survey for one in sites if Split.TEST in one.scored], card
        )
        facts = {"Ran on": str(hired), "Data fingerprint": data_fingerprint(cubes)}
        found = write_findings(workspace.staged, pipeline, model, outcome, facts, shown)
        if others := gather_index(workspace.staged, workspace.home):
            shown.note(
                f"Note: later commands will pass over another model's maps of {listing(others)}."
            )
        publish_cubes(new)
        workspace.publish("maps", gather=True)
    return found
