"""The `dossel crowd` commands and their arguments. Each imports only what it needs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from dossel.cli.commands import area_summary, as_table
from dossel.errors import InputError

_SETTINGS = "database", "name", "guidance", "rule", "certainty", "pool", "most_votes", "audit"
_FOR_CHIPS = "dates", "size_km", "question", "prefix"
_SOURCE = "a cube, a folder of chips, or the folder of an area sample"
_RULES = "bayes", "interval"


def add_commands(jobs: Any) -> None:
    crowd = jobs.add_parser("crowd", help="have volunteers label chips").add_subparsers(
        required=True, metavar="COMMAND"
    )
    campaign = ArgumentParser(add_help=False)
    campaign.add_argument("campaign", type=Path, metavar="CAMPAIGN", help="the campaign's folder")

    def command(run: Any, summary: str, *parents: ArgumentParser) -> ArgumentParser:
        parser: ArgumentParser = crowd.add_parser(run.__name__, parents=parents, help=summary)
        parser.set_defaults(command=run)
        return parser

    option = command(serve, "run the labelling site", campaign, _set_up_options()).add_argument
    option("--from", dest="source", metavar="SOURCE", help=f"first add {_SOURCE}")
    option("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    option("--port", type=int, default=8000, help="default: 8000")
    option = command(add, "add chips, or change settings", campaign, _set_up_options()).add_argument
    option("source", nargs="?", metavar="SOURCE", help=_SOURCE)
    command(status, "count the chips in each state", campaign)
    option = command(export, "write the settled labels, for training", campaign).add_argument
    option("--out", metavar="DIR", help="default: CAMPAIGN/export")
    for run, summary in (
        (order, "show first the chips that a model is least sure of"),
        (suspects, "queue the labels that look-alike chips speak against"),
    ):
        command(run, summary, campaign).add_argument(
            "model", metavar="MODEL", help="its folder, or models:/NAME@champion"
        )
    option = command(estimate, "turn an answered area sample into areas", campaign).add_argument
    option("sample", type=Path, metavar="SAMPLE", help="the --out of `dossel area sample`")

    option = command(check, "compare with PRODES or Global Forest Change", campaign).add_argument
    option("--prodes", nargs="+", metavar="FILE", help="PRODES rasters")
    option("--legend", metavar="FILE.qml", help="their legend (default: the one beside them)")
    option("--gfc", nargs="+", metavar="FILE", help="lossyear tiles, beside their treecover2000")
    option("--period", help="the years of loss, as in 2018/2020 (default: by the chips' dates)")
    option("--min-km2", type=float, default=1, help="a chip is positive above this (default: 1)")

    option = command(aggregate, "turn a file of votes into labels").add_argument
    option("votes", metavar="VOTES.csv", help="with the columns item, voter and vote")
    option("--out", required=True, metavar="LABELS.csv")
    option("--rule", choices=_RULES, help="default: bayes")
    option("--columns", nargs=3, metavar=("ITEM", "VOTER", "VOTE"), help="other names for them")
    option("--ignore", nargs="+", metavar="VOTE", help="votes that do not count")
    option("--known", metavar="TABLE.csv", help="true answers, with the columns item and label")


def _set_up_options() -> ArgumentParser:
    parser = ArgumentParser(add_help=False)
    option = parser.add_argument_group("for the chips that are added").add_argument
    option("--dates", nargs="+", metavar="DATE", help="one or two (default: the last two)")
    option("--size-km", type=float, metavar="KM", help="the side of a cube's chips (default: 3)")
    option("--bands", nargs="+", metavar="BAND", help="three to show, or names for all, in order")
    option("--question", metavar="TEXT", help="to be answered with yes or no")
    option("--prefix", metavar="TEXT", help="goes before the chips' ids")
    option("--maps", metavar="DIR", help="for an area sample: the folder that it was drawn from")
    option = parser.add_argument_group("for the campaign, which keeps them").add_argument
    option("--known", metavar="TABLE.csv", help="seeds and examples: id, label and example")
    option("--name", metavar="TEXT", help="the site's title (default: the folder's name)")
    option("--guidance", metavar="TEXT", help="your own advice to volunteers")
    option("--rule", choices=_RULES, help="how votes settle a chip (default: bayes)")
    option("--certainty", type=float, metavar="P", help="where bayes stops (default: 0.88)")
    option("--pool", type=int, metavar="N", help="chips in the draw at a time (default: 2000)")
    option("--most-votes", type=int, metavar="N", help="before a chip is contested (default: 25)")
    option("--audit", type=int, metavar="N", help="chips in the random audit (default: 200)")
    option("--database", metavar="URL", help="postgresql://USER@HOST/NAME (default: SQLite)")
    return parser


def _given(options: Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(options, key)) is not None}


def _refuse(options: Namespace, keys: tuple[str, ...], reason: str) -> None:
    for key in _given(options, *keys):
        raise InputError(f"--{key.replace('_', '-')} has no use {reason}. Leave it out.")


def serve(options: Namespace) -> str:
    from dossel.progress import Progress
    from dossel_crowd import server
    from dossel_crowd.campaign import open_campaign

    with server.listen(options.host, options.port) as listener:
        add(options)
        with open_campaign(options.campaign) as campaign:
            server.serve(campaign, listener, Progress())
    return status(options)


def add(options: Namespace) -> str:
    from dossel_crowd.campaign import open_campaign, start_campaign
    from dossel_crowd.settling import settle

    settings = _given(options, *_SETTINGS)
    if options.known:
        from dossel.workflows.crowd.known import mark_known, read_known

        read_known(options.known)  # its faults are told before chips are drawn
    if options.source is None:
        _refuse(options, (*_FOR_CHIPS, "bands", "maps"), "without chips to add")
        with open_campaign(options.campaign):  # a mistyped folder must not become a new campaign
            pass
    elif Path(options.source, "design.json").exists():
        from dossel.workflows.crowd.area import add_sample

        _refuse(options, _FOR_CHIPS, "with an area sample")
        if not options.maps:
            raise InputError("An area sample needs --maps: the folder that it was drawn from.")
        add_sample(options.campaign, options.source, options.maps, bands=options.bands, **settings)
    else:
        from dossel.workflows.crowd.adding import add_chips

        _refuse(options, ("maps",), "without an area sample")
        add_chips(
            options.campaign, options.source, **_given(options, *_FOR_CHIPS, "bands"), **settings
        )
    with start_campaign(options.campaign, **settings) as campaign:
        settle(campaign)
    if options.known:
        mark_known(options.campaign, options.known)
    return status(options)


def status(options: Namespace) -> str:
    from dossel_crowd.campaign import open_campaign
    from dossel_crowd.chips import count_states
    from dossel_crowd.review import audit_agreement
    from dossel_crowd.schema import State

    with open_campaign(options.campaign) as campaign:
        states, audit = count_states(campaign), audit_agreement(campaign)
    counts = {state.capitalize(): f"{states[state]:,}" for state in State}
    return as_table(counts | {"Agreement in the audit": str(audit)})


def export(options: Namespace) -> str:
    from dossel.workflows.crowd.labels import TABLE, export_labels

    pipeline = export_labels(options.campaign, options.out)
    return as_table({"Labels": str(pipeline.with_name(TABLE)), "Pipeline": str(pipeline)})


def order(options: Namespace) -> str:
    from dossel.workflows.crowd.models import order_pool

    return f"Ordered {order_pool(options.campaign, options.model):,} chips."


def suspects(options: Namespace) -> str:
    from dossel.workflows.crowd.models import flag_suspects

    return f"{len(flag_suspects(options.campaign, options.model)):,} suspects wait for the experts."


def estimate(options: Namespace) -> str:
    from dossel.workflows.crowd.area import estimate_from_crowd

    return area_summary(estimate_from_crowd(options.campaign, options.sample), options.sample)


def check(options: Namespace) -> str:
    from dossel.workflows.crowd.check import check_labels

    found = check_labels(
        options.campaign, **_given(options, "prodes", "gfc", "legend", "period", "min_km2")
    )
    (neither, crowd_alone), (map_alone, both) = found.confusion
    counts = {
        "Cleared in both": both,
        "Cleared in neither": neither,
        "By the crowd alone": crowd_alone,
        "By the map alone": map_alone,
        "Unknown to the map": found.left_out,
    }
    rows = {name: f"{count:,}" for name, count in counts.items()}
    return as_table({"Agreement": str(found.agreement), **rows, "Chips": str(found.table)})


def aggregate(options: Namespace) -> str:
    from dossel.workflows.crowd.aggregate import aggregate_votes

    aggregate_votes(
        options.votes, options.out, **_given(options, "rule", "columns", "ignore", "known")
    )
    return str(options.out)
