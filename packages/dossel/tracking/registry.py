"""The versions of a named model in MLflow's registry, and which of them is the champion."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dossel.errors import InputError, listing
from dossel.tracking.store import Store

CHAMPION = "champion"
_PREFIX = "dossel."


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    tags: dict[str, str]
    """Dossel's own, without their prefix."""

    @classmethod
    def of(cls, found: Any) -> "Version":
        tags = {k.removeprefix(_PREFIX): v for k, v in found.tags.items() if k.startswith(_PREFIX)}
        return cls(int(found.version), found.run_id, tags)


@dataclass(frozen=True)
class Registry:
    store: Store
    name: str

    def versions(self) -> list[Version]:
        """Oldest first."""
        found, token = list[Version](), None
        while True:
            page = self.store.client.search_model_versions(
                f'name = "{self.name}"', page_token=token
            )
            found += map(Version.of, page)
            if not (token := page.token):
                return sorted(found, key=lambda version: version.number)

    def champion(self) -> Version | None:
        return self._aliased(CHAMPION)

    def find(self, which: str) -> Version:
        """By alias or by number."""
        if version := self._aliased(which):
            return version
        versions = {str(version.number): version for version in self.versions()}
        if which not in versions:
            raise InputError(
                f"MLflow has no version or alias '{which}' of the model '{self.name}'. Its "
                f"versions are: {listing(list(versions))}. Check the name and MLFLOW_TRACKING_URI."
            )
        return versions[which]

    def add(self, run_id: str, tags: Mapping[str, str]) -> Version:
        """Register a run's model, once."""
        from mlflow.exceptions import MlflowException

        client = self.store.client
        own = f'name = "{self.name}" AND run_id = "{run_id}"'  # a run can be under several names
        for version in client.search_model_versions(own):
            return Version.of(version)
        with suppress(MlflowException):  # it exists, or else the next call fails too
            client.create_registered_model(self.name)
        named = {_PREFIX + key: value for key, value in tags.items()}
        return Version.of(
            client.create_model_version(self.name, f"runs:/{run_id}/model", run_id, named)
        )

    def note(self, version: Version, **tags: str) -> None:
        for key, value in tags.items():
            self.store.client.set_model_version_tag(
                self.name, str(version.number), _PREFIX + key, value
            )

    def crown(self, version: Version, reason: str, *, undoing: bool = False) -> None:
        """Each champion remembers the one before. `undoing` goes back, and keeps that memory."""
        before = self.champion()
        if before and before.number != version.number and not undoing:
            self.note(version, previous=str(before.number))
        self.note(version, crowned=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {reason}")
        self.store.client.set_registered_model_alias(self.name, CHAMPION, str(version.number))

    def download(self, version: Version, folder: Path) -> Path:
        return Path(self.store.client.download_artifacts(version.run_id, "model", str(folder)))

    def recover(self, version: Version, folder: Path) -> None:
        """Fetch all that its run has logged, and end that run."""
        self.store.client.download_artifacts(version.run_id, "", str(folder))
        self.store.client.set_terminated(version.run_id)

    def _aliased(self, alias: str) -> Version | None:
        from mlflow.exceptions import MlflowException

        try:
            aliases = self.store.client.get_registered_model(self.name).aliases
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if alias not in aliases:
            return None
        return Version.of(self.store.client.get_model_version(self.name, str(aliases[alias])))


@contextmanager
def registry_faults(store: Store, comfort: str = "") -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        raise store.unreachable(error, comfort) from None
