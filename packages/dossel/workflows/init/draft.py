"""A pipeline file in the making: values, the evidence for them, and blanks."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dossel.config.schema import BLANK
from dossel.errors import listing

_WIDTH = 100
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)[A-Za-z][\w./-]*", re.ASCII)
_DATE = re.compile(r"\d{4}(-\d\d){0,2}")


@dataclass
class Draft:
    root: Path
    """The folder that was looked at."""
    path: Path
    """Where the pipeline will be."""
    found: str = ""
    lines: list[str] = field(default_factory=list)
    questions: dict[str, str] = field(default_factory=dict)
    table: bytes | None = None
    """To save beside the pipeline, where the folder has none."""
    _remarks: list[str] = field(default_factory=list)
    _left_out: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    _parents: list[str] = field(default_factory=list)
    _opens_item: bool = False

    @property
    def table_path(self) -> Path:
        return self.path.with_suffix(".csv")

    @property
    def notes(self) -> list[str]:
        left_out = (
            f"Left out, {why}: {listing(names, 4)}. {way_out}".strip()
            for (why, way_out), names in self._left_out.items()
        )
        return [_one_line(note) for note in (*dict.fromkeys(self._remarks), *left_out)]

    def remark(self, text: str) -> None:
        """For what is worth saying on the screen too."""
        self._remarks.append(text)

    def leave_out(self, name: object, why: str, way_out: str = "") -> None:
        self._left_out[why, way_out].append(str(name))

    def comment(self, *texts: str) -> None:
        start = f"{'  ' * len(self._parents)}# "
        for text in map(_one_line, texts):
            lines = textwrap.wrap(
                text, _WIDTH - len(start), break_long_words=False, break_on_hyphens=False
            )
            self.lines += [start + line for line in lines]

    def put(self, key: str, value: object, *comments: str) -> None:
        self.comment(*comments)
        self._write(f"{_key(key)}: {as_yaml(value)}")

    def offer(self, key: str, value: object, *comments: str) -> None:
        """A line to take the `#` from."""
        self.comment(*comments)
        self.lines.append(f"{'  ' * len(self._parents)}# {_key(key)}: {as_yaml(value)}")

    def ask(self, key: str, question: str, *evidence: str) -> None:
        self.questions[".".join([*self._parents, key])] = _one_line(question)
        self.put(key, BLANK, *evidence, question)

    @contextmanager
    def under(self, key: str, *comments: str) -> Iterator[None]:
        self.comment(*comments)
        self._write(f"{_key(key)}:")
        self._parents.append(key)
        yield
        self._parents.pop()

    @contextmanager
    def item(self, position: int) -> Iterator[None]:
        self._parents.append(str(position))
        self._opens_item = True
        yield
        self._parents.pop()

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._parents.append("")
        yield
        self._parents.pop()

    def _write(self, text: str) -> None:
        indent = "  " * len(self._parents)
        self.lines.append((f"{indent[2:]}- " if self._opens_item else indent) + text)
        self._opens_item = False


def as_yaml(value: object) -> str:
    """On one line. Text stays text, whatever it holds."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_key(key)}: {as_yaml(v)}' for key, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, str):
        plain = _PLAIN.fullmatch(value)
        return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())
    return str(value)


def _key(key: str) -> str:
    return key if _DATE.fullmatch(key) else as_yaml(key)


def as_name(text: str) -> str:
    """One that may name a file."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._-")[:80] or "site"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
