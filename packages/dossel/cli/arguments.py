"""The commands and their arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from dossel import __version__
from dossel.cli import commands, crowd
from dossel.config import defaults


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError(f"'{text}' is not KEY=VALUE, as in train.epochs=20")
    return key.strip(), value


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a share, such as 0.1 or 10%") from None


def make_parser() -> ArgumentParser:
    settings = ArgumentParser(add_help=False)
    settings.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace a value of the pipeline, as in train.epochs=20; may be repeated",
    )
    pipeline = ArgumentParser(add_help=False, parents=[settings])
    pipeline.add_argument("pipeline", type=Path, metavar="PIPELINE.yaml")
    workers = ArgumentParser(add_help=False)
    workers.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="worker processes (default: one for each GPU, or else for each node)",
    )
    cluster = ArgumentParser(add_help=False, parents=[workers])
    cluster.add_argument("--address", metavar="RAY", help="work on the Ray cluster at this address")
    model = ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="a model folder, or models:/NAME@champion")
    out = ArgumentParser(add_help=False)
    out.add_argument("--out", required=True, metavar="DIR", help="where results go")

    parser = ArgumentParser(
        prog="dossel", description="Map deforestation and burnt area from satellite imagery."
    )
    parser.add_argument("--version", action="version", version=f"dossel {__version__}")
    jobs = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = jobs.add_parser("demo", parents=[workers], help="simulate a landscape, and run on it")
    demo.add_argument("--out", metavar="DIR", help="where results go (default: runs/demo)")
    demo.add_argument(
        "--loop",
        action="store_true",
        help="go on to monitoring, with drivers and a simulated crowd",
    )
    demo.set_defaults(command=commands.demo)

    studies = jobs.add_parser("studies", help="copy the studies' pipelines, with simulated data")
    studies.add_argument("folder", type=Path, metavar="FOLDER")
    studies.set_defaults(command=commands.studies)

    init = jobs.add_parser("init", help="write a pipeline for a folder of imagery and labels")
    init.add_argument("folder", metavar="FOLDER", help="it is only read")
    init.add_argument(
        "--out", metavar="FILE", help="a new .yaml file, or its folder (default: NAME.yaml here)"
    )
    init.set_defaults(command=commands.init)
    check = jobs.add_parser("check", parents=[pipeline], help="show what a run would use")
    check.add_argument("--out", metavar="DIR", help="where check.html goes (default: runs/NAME)")
    check.add_argument("--whole", action="store_true", help="read all of a large input")
    check.set_defaults(command=commands.check)
    jobs.add_parser("schema", help="print the pipelines' JSON Schema, for editors").set_defaults(
        command=commands.schema
    )

    home = ArgumentParser(add_help=False)
    home.add_argument("--out", metavar="DIR", help="a folder, or on S3 (default: runs/NAME)")
    jobs.add_parser(
        "run", parents=[pipeline, home, cluster], help="train, predict, score and report"
    ).set_defaults(command=commands.run)

    jobs.add_parser(
        "predict",
        parents=[model, pipeline, out, cluster],
        help="apply a saved model to new sites or chips",
    ).set_defaults(command=commands.predict)

    tune = jobs.add_parser("tune", parents=[pipeline, cluster], help="search for better settings")
    tune.add_argument("--space", required=True, metavar="SPACE.json", help="in NNI's format")
    tune.add_argument("--out", metavar="DIR", help="a folder, or on S3 (default: runs/NAME-sweep)")
    tune.add_argument(
        "--trials", type=int, metavar="N", help=f"default: {defaults.TRIALS}, or the whole grid"
    )
    tune.add_argument("--search", default="tpe", help="tpe (the default), random, grid or nni")
    tune.add_argument(
        "--parallel", type=int, metavar="N", help="trials at once; they may share a GPU"
    )
    tune.add_argument("--no-early-stop", action="store_true", help="train every trial to its end")
    tune.add_argument("--seed", type=int, default=0, help="seeds the search")
    tune.set_defaults(command=commands.tune)

    retrain = jobs.add_parser(
        "retrain", parents=[pipeline, home, cluster], help="challenge the champion with new data"
    )
    retrain.add_argument(
        "--margin",
        type=_share,
        default=defaults.MARGIN,
        help="how far a region may fall (default: %(default)s)",
    )
    retrain.set_defaults(command=commands.retrain)
    champion = jobs.add_parser(
        "champion", parents=[pipeline, home], help="list a model's versions, or change the champion"
    )
    change = champion.add_mutually_exclusive_group()
    change.add_argument("--to", type=int, metavar="VERSION", help="make this one the champion")
    change.add_argument("--rollback", action="store_true", help="go back to the one before")
    champion.set_defaults(command=commands.champion)
    jobs.add_parser(
        "flush", parents=[out], help="send records that an absent MLflow server has missed"
    ).set_defaults(command=commands.flush)

    monitor = jobs.add_parser(
        "monitor", parents=[pipeline, cluster], help="turn new scenes into alerts with drivers"
    )
    monitor.add_argument("--out", metavar="DIR", help="default: runs/NAME-monitor")
    monitor.set_defaults(command=commands.monitor)

    cube = jobs.add_parser("cube", help="build and inspect cubes").add_subparsers(
        required=True, metavar="COMMAND"
    )
    build = cube.add_parser("build", parents=[pipeline, cluster], help="build each site's cube")
    build.add_argument("--out", metavar="DIR", help="a folder, or s3://BUCKET/FOLDER")
    build.add_argument("--dry-run", action="store_true", help="only list the scenes and bytes")
    build.set_defaults(command=commands.cube_build)
    info = cube.add_parser("info", help="describe a cube")
    info.add_argument("cube", metavar="CUBE.zarr")
    info.set_defaults(command=commands.cube_info)

    events = jobs.add_parser(
        "events", parents=[pipeline, out, cluster], help="list loss events, and build their tiles"
    )
    events.add_argument("--dry-run", action="store_true", help="only count the tiles' bytes")
    events.set_defaults(command=commands.events)
    jobs.add_parser(
        "chips", parents=[pipeline, out, cluster], help="cut each site's dates into clear chips"
    ).set_defaults(command=commands.chips)
    jobs.add_parser(
        "fetch", parents=[pipeline], help="download a pipeline's pretrained weights"
    ).set_defaults(command=commands.fetch)

    compare = jobs.add_parser(
        "compare",
        parents=[settings, out, cluster],
        help="compare runs or models on the same pixels",
    )
    compare.add_argument("candidates", nargs="+", metavar="RUN", help="a run's or a model's folder")
    compare.add_argument(
        "--pipeline", type=Path, metavar="PIPELINE.yaml", help="sites for all the models to map"
    )
    compare.add_argument("--block", type=int, metavar="PIXELS", help="side of the resampled blocks")
    compare.set_defaults(command=commands.compare)

    maps = ArgumentParser(add_help=False)
    maps.add_argument("maps", metavar="MAPS", help="the --out of run or predict, or one GeoTIFF")
    area = jobs.add_parser("area", help="estimate areas with confidence intervals").add_subparsers(
        required=True, metavar="COMMAND"
    )
    sample = area.add_parser("sample", parents=[maps, out], help="draw points to check")
    sample.add_argument(
        "--precision",
        type=_share,
        default=defaults.PRECISION,
        help="the margin to aim for, as a share of each area (default: %(default)s)",
    )
    sample.add_argument(
        "--fewest",
        type=int,
        default=defaults.FEWEST_POINTS,
        metavar="N",
        help="points in a stratum (default: %(default)s)",
    )
    sample.add_argument("--seed", type=int, default=0)
    sample.set_defaults(command=commands.area_sample)
    estimate = area.add_parser("estimate", help="turn the checked points into areas")
    estimate.add_argument(
        "answers", metavar="ANSWERS", help="the filled-in sample.csv or sample.gpkg"
    )
    estimate.add_argument(
        "--sample", metavar="DIR", help="the sample's folder (default: the answers')"
    )
    estimate.set_defaults(command=commands.area_estimate)

    clearings = jobs.add_parser("clearings", parents=[maps], help="turn maps into polygons")
    clearings.add_argument("--out", required=True, metavar="FILE", help="a .gpkg or .geojson file")
    clearings.add_argument(
        "--min-ha",
        type=float,
        default=defaults.MIN_HA,
        metavar="HA",
        help="the smallest polygon (default: %(default)s)",
    )
    clearings.add_argument(
        "--known",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="clearings to leave out",
    )
    clearings.set_defaults(command=commands.clearings)
    crowd.add_commands(jobs)
    return parser
