"""Each command calls one workflow, and returns the text to print."""

from argparse import Namespace
from typing import TYPE_CHECKING

import dossel

if TYPE_CHECKING:
    from dossel import Pipeline, Results


def demo(options: Namespace) -> str:
    return _summary(dossel.demo(options.out, workers=options.workers))


def run(options: Namespace) -> str:
    pipeline = _pipeline(options)
    return _summary(
        dossel.run(pipeline, options.out, workers=options.workers, address=options.address)
    )


def predict(options: Namespace) -> str:
    pipeline = _pipeline(options)
    return _summary(
        dossel.predict(
            options.model, pipeline, options.out, workers=options.workers, address=options.address
        )
    )


def cube_build(options: Namespace) -> str:
    return "\n".join(map(str, dossel.build_cubes(_pipeline(options), options.out)))


def cube_info(options: Namespace) -> str:
    from dossel.cube.describe import describe_cube

    return _table(describe_cube(options.cube))


def _pipeline(options: Namespace) -> "Pipeline":
    from dossel.config.loading import parse_yaml

    overrides = {key: parse_yaml(value, f"--set {key}") for key, value in options.set}
    return dossel.load_pipeline(options.pipeline, overrides)


def _summary(results: "Results") -> str:
    rows = {}
    for split, scores in list(results.metrics.items())[:1]:
        for name, of_class in list(scores["overall"]["classes"].items())[1:]:
            f1 = "undefined" if of_class["f1"] is None else f"{of_class['f1']:.3f}"
            rows[f"{split}, {name}"] = (
                f"F1 {f1}; {of_class['mapped_ha']:,.0f} ha mapped, "
                f"{of_class['reference_ha']:,.0f} ha in the reference"
            )
    rows |= {"Results": str(results.out), "Report": str(results.report)}
    if results.maps:
        rows["Maps"] = str(results.out / "maps")
    rows["Model"] = str(results.model)
    if results.mlflow_view:
        rows["MLflow UI"] = results.mlflow_view
    return _table(rows)


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:<{width}}  {value}" for label, value in rows.items())
