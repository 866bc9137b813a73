"""A pipeline's sites on their way to surveyed cubes. Each step is taken once for the same data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dossel.config.schema import Pipeline
from dossel.cube.sources import SiteSources
from dossel.fingerprints import fingerprint
from dossel.parallel import Threads
from dossel.sampling.survey import Survey
from dossel.workflows.common.results import data_fingerprint
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.cubes import StagedCube, find_all_sources, stage_cubes
from dossel.workflows.site_models.sites import survey_sites


@dataclass(frozen=True)
class SiteInputs:
    key: str
    sources: list[SiteSources]
    setting: Setting

    @classmethod
    def of(cls, pipeline: Pipeline, setting: Setting) -> Self:
        key = fingerprint(pipeline.data.model_dump(mode="json"))
        found = setting.memo([key, "sources"], lambda: find_all_sources(pipeline, setting.progress))
        return cls(key, found, setting)

    @property
    def data(self) -> str:
        def digest() -> str:
            cubes = Threads()(lambda site: site.cube(self.setting.home), self.sources)
            shown = self.setting.progress.track("Checking inputs", cubes, len(self.sources))
            return data_fingerprint(list(shown))

        return self.setting.memo([self.key, "digest"], digest)

    def surveyed(
        self, workspace: Workspace, bands: Sequence[str]
    ) -> tuple[list[StagedCube], list[Survey]]:
        memo, progress = self.setting.memo, self.setting.progress
        workers = self.setting.workers.unless_embedded()
        workspace.check_clear(self.sources)
        new = memo(
            [self.key, "cubes"],
            lambda: stage_cubes(self.sources, workspace.home, workers, progress),
        )
        cubes, spread = [one.cube for one in new], workers.for_blocks(progress)
        return new, memo(
            [self.key, bands], lambda: survey_sites(self.sources, cubes, bands, progress, spread)
        )
