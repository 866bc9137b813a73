"""Looks at a folder of imagery and labels, and writes a first pipeline for it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dossel.config.json_schema import SCHEMA_FILE, schema_text
from dossel.config.schema import BLANK
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.progress import Progress
from dossel.workflows.init.draft import Draft, as_name
from dossel.workflows.init.files import list_files
from dossel.workflows.init.folders import draft_folders
from dossel.workflows.init.sites import draft_sites
from dossel.workflows.init.tables import draft_chips

_YAML = ".yaml", ".yml"


@dataclass(frozen=True)
class Drafted:
    pipeline: Path
    found: str
    questions: dict[str, str]
    """By key, the blanks that must be filled in before the pipeline loads."""
    notes: list[str]
    """What was taken for granted, and what was left out."""


def init(folder: Place, out: Place | None = None, *, progress: bool = True) -> Drafted:
    """Write a commented pipeline to `out`: a new .yaml file, or a folder to put one in.

    By default it is `<folder's name>.yaml` in the working folder. No file is ever overwritten.
    """
    root = Path(os.path.abspath(Path(folder).expanduser()))
    if not root.is_dir():
        raise InputError(f"{os.fspath(folder)} is no folder. Give the local one with your imagery.")
    if "://" in os.fspath(out or ""):
        raise InputError(f"--out is {out}, and `init` writes to a disk. Give a file there.")
    path = Path(out or "").expanduser()
    if path.suffix.lower() not in _YAML:
        path /= f"{as_name(root.name)}.yaml"
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is left as it is. Give a new file with --out.")

    files, draft = list_files(root), Draft(root, Path(os.path.abspath(path)))
    if not (
        draft_chips(draft, files)
        or draft_folders(draft, files)
        or draft_sites(draft, files, Progress(show=progress))
    ):
        raise InputError(
            f"{root} holds nothing to write a pipeline for. Give a folder with georeferenced "
            "GeoTIFFs, Landsat or Sentinel-2 products, chips and a CSV table that names them, or "
            "a folder of five chips or more for each class."
            + "".join(f"\n{note}" for note in draft.notes)
        )
    try:
        if draft.table:
            _create(draft.table_path, draft.table)
        _create(path, _whole_text(draft).encode())
        with suppress(FileExistsError):  # it serves all the pipelines beside it
            _create(path.with_name(SCHEMA_FILE), schema_text().encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or path}: {error.strerror}. Give another place with "
            "--out; the pipeline need not lie beside the data."
        ) from None
    return Drafted(path, draft.found, draft.questions, draft.notes)


def _create(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)


def _whole_text(body: Draft) -> str:
    head, home = Draft(body.root, body.path), body.path.parent
    head.comment(f"yaml-language-server: $schema={SCHEMA_FILE}")
    head.comment(f"`dossel init` found {body.found}.", *body.notes)
    blanks = f"Replace each {BLANK}. " * bool(body.questions)
    head.comment(f"{blanks}`dossel check` shows what a run would use.")
    head.put("name", as_name(body.path.stem))
    if body.root != home:
        root = body.root.relative_to(home) if body.root.is_relative_to(home) else body.root
        head.put("root", str(root), "The paths below start here.")
    return "\n".join([*head.lines, *body.lines, ""])
