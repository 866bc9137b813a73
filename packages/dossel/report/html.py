"""Fills in a template, as one self-contained page."""

import base64
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from dossel import __version__
from dossel.report.drawing import Picture


def write_page(path: Path, template: str, pictures: Mapping[str, Picture], **facts: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dossel.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, spec: (
        "n/a" if value is None else format(value, spec)
    )
    embedded = {
        name: f"data:image/{picture.kind};base64,{base64.b64encode(picture.content).decode()}"
        for name, picture in pictures.items()
    }
    page = environment.get_template(template).render(
        **facts, pictures=embedded, version=__version__, written=datetime.now(UTC)
    )
    path.write_text(page, encoding="utf-8")
