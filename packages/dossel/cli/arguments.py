"""The commands and their arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from dossel import __version__
from dossel.cli import commands


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError(f"'{text}' is not KEY=VALUE, as in train.epochs=20")
    return key.strip(), value


def make_parser() -> ArgumentParser:
    pipeline = ArgumentParser(add_help=False)
    pipeline.add_argument("pipeline", type=Path, metavar="PIPELINE.yaml")
    pipeline.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace a value of the pipeline, as in train.epochs=20; may be repeated",
    )
    workers = ArgumentParser(add_help=False)
    workers.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="worker processes (default: one for each GPU, or one)",
    )
    cluster = ArgumentParser(add_help=False, parents=[workers])
    cluster.add_argument("--address", metavar="RAY", help="work on the Ray cluster at this address")
    model = ArgumentParser(add_help=False)
    model.add_argument("model", type=Path, metavar="MODEL", help="the model folder of a run")
    out = ArgumentParser(add_help=False)
    out.add_argument("--out", required=True, metavar="DIR", help="where results go")

    parser = ArgumentParser(
        prog="dossel", description="Map deforestation and burnt area from satellite imagery."
    )
    parser.add_argument("--version", action="version", version=f"dossel {__version__}")
    jobs = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = jobs.add_parser("demo", parents=[workers], help="simulate a landscape, and run on it")
    demo.add_argument("--out", metavar="DIR", help="where results go (default: runs/demo)")
    demo.set_defaults(command=commands.demo)

    run = jobs.add_parser("run", parents=[pipeline, cluster], help="train, map, score and report")
    run.add_argument("--out", metavar="DIR", help="where results go (default: runs/NAME)")
    run.set_defaults(command=commands.run)

    jobs.add_parser(
        "predict", parents=[model, pipeline, out, cluster], help="map new sites with a saved model"
    ).set_defaults(command=commands.predict)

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
    return parser
