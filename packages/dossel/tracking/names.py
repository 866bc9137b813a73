"""Names under which settings and scores are logged, the same in every run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dossel.fingerprints import fingerprint
from dossel.spelling import unaccented, usual


def slugs(names: Iterable[str]) -> dict[str, str]:
    """MLflow allows few characters in a name. Names that would merge get a digest of their own."""
    plain = {}
    for name in names:
        plain[name] = re.sub(r"[^A-Za-z0-9_]+", "-", unaccented(usual(name))).strip("-")[:60]
    uses = Counter(plain.values())
    return {
        name: slug
        if slug and (uses[slug] == 1 or slug == name)
        else f"{slug}_{fingerprint(name)[:6]}"
        for name, slug in plain.items()
    }


def flat_metrics(metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """As in `test/overall/kappa` and `test/regions/Sao-Felix/cleared/f1`."""
    for split, scores in metrics.items():
        parts = {"overall": scores["overall"]}
        for kind in scores.keys() - {"overall"}:
            parts |= {
                f"{kind}/{slug}": scores[kind][name] for name, slug in slugs(scores[kind]).items()
            }
        for part, entry in parts.items():
            groups = {f"{split}/{part}": entry}
            for name, slug in slugs(entry["classes"]).items():
                groups[f"{split}/{part}/{slug}"] = entry["classes"][name]
            for prefix, values in groups.items():
                for key, value in values.items():
                    if isinstance(value, int | float):
                        yield f"{prefix}/{key}", value


def flat_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Under the keys that `--set` takes. Sites are many, so only their number is a parameter."""
    for key, slug in slugs(settings).items():  # some keys are the user's columns and regions
        if isinstance(value := settings[key], Mapping) and key != "classes":
            yield from flat_settings(value, f"{prefix}{slug}.")
        else:
            yield prefix + slug, str(len(value) if key == "sites" else value)[:6000]
