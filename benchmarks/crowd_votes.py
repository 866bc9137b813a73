"""Replays real votes in random orders under each consensus rule."""

import argparse

import numpy as np
import pandas as pd
import pyogrio.raw

from benchmarks.cases import DATA
from dossel_crowd.consensus import UNKNOWN, Rule, Votes

SETS = "rte", "duck", "mapswipe-haiti"


def read_set(name):
    """A table of item, voter and vote, and each item's true answer. Answers are 0 or 1."""
    folder, columns = DATA / "crowd-votes" / name, ["item", "voter", "vote"]
    if name == "rte":
        votes = pd.read_csv(folder / "rte_crowd.txt", sep="\t", names=columns)
        truth = pd.read_csv(folder / "rte_truth.txt", sep="\t", names=["item", "label"])
        return votes.assign(vote=votes["vote"] - 1), truth.set_index("item")["label"] - 1
    if name == "duck":
        votes = pd.read_csv(folder / "answer.csv", header=0, names=columns)
        return votes, pd.read_csv(folder / "truth.csv", index_col=0)["truth"]
    votes = pd.read_csv(folder / "results.csv")[["task_id", "user_id", "result"]]
    meta, _, _, fields = pyogrio.raw.read(folder / "agg_reference.shp", read_geometry=False)
    gold = dict(zip(meta["fields"], fields, strict=True))
    # As on the site, "maybe" and "bad image" leave a tile unmarked.
    votes = votes.assign(result=(votes["result"] == 1).astype(int)).set_axis(columns, axis=1)
    return votes, pd.Series(gold["Final Labe"], gold["task_id"]).astype(int)


def numbered(table, truth):
    (items, names), (voters, people) = pd.factorize(table["item"]), pd.factorize(table["voter"])
    votes = Votes(
        items, voters, table["vote"].to_numpy(), np.full(len(names), UNKNOWN), len(people)
    )
    return votes, truth[names].to_numpy()


def replay(votes, rule, seed):
    """Each item's share of yes, and the votes used. No true answer is given to the rule.

    As on the site, a vote is taken only while its item is open, and moves that item at once. All
    votes are judged anew each time half as many have come as there are items. An item that opens
    again may take votes that it had passed over.
    """
    votes = votes[np.random.default_rng(seed).permutation(len(votes.items))]
    used, taken = np.zeros(len(votes.items), bool), 0
    judged = rule.judge(votes[used])
    while True:
        before, (shares, counted, weights, prior) = taken, _standing(judged)
        for vote in np.flatnonzero(~used):
            item, value = votes.items[vote], votes.values[vote]
            if not rule.is_sure(shares[item], counted[item], prior):
                weight = weights[votes.voters[vote], value]
                shares[item] = rule.after_vote(shares[item], counted[item], value, weight)
                counted[item] += 1
                used[vote], taken = True, taken + 1
                if taken % (len(shares) // 2) == 0:
                    shares, counted, weights, prior = _standing(rule.judge(votes[used]))
        judged = rule.judge(votes[used])
        if taken == before:
            return judged.shares[1], taken


def _standing(judged):
    return judged.shares[1].copy(), judged.counted.copy(), judged.weights, judged.prior[1]


def accuracy(shares, truth):
    """A tie is half right."""
    return np.where(shares == 0.5, 0.5, (shares > 0.5) == truth).mean()


def replays(votes, truth, rule, seeds):
    """For each order: accuracy, votes for an item, and the share of true yeses that were found."""
    runs = (replay(votes, rule, seed) for seed in seeds)
    return np.array(
        [(accuracy(s, truth), n / len(truth), accuracy(s[truth == 1], 1)) for s, n in runs]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=50)
    seeds = range(1000, 1000 + parser.parse_args().orders)
    for name in SETS:
        votes, truth = numbered(*read_set(name))
        for rule in Rule("interval"), Rule(), Rule(certainty=0.99):
            figures = replays(votes, truth, rule, seeds)
            (right, used, found), spread = figures.mean(axis=0), figures.std(axis=0)
            print(
                f"{name}, {rule}: {right:.1%} (sd {spread[0]:.1%}) with {used:.2f} votes an item "
                f"(sd {spread[1]:.2f}); finds {found:.1%} of the yeses",
                flush=True,
            )
        shares = Rule().judge(votes).shares[1]
        print(
            f"{name}, all votes: {accuracy(shares, truth):.1%} with "
            f"{len(votes.items) / len(truth):.2f}; finds {accuracy(shares[truth == 1], 1):.1%}"
        )


if __name__ == "__main__":
    main()
