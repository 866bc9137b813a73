"""From votes to labels: the study's interval rule, and a Bayesian rule that weighs voters."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dossel.errors import InputError, suggest

RULES = "bayes", "interval"
CERTAINTY = 0.88
UNKNOWN = -1

_FEWEST_VOTES = {"bayes": 2, "interval": 6}
_Z_95 = 1.96
# Every record starts with these many right and wrong answers on each class.
_RIGHT, _WRONG = 1.5, 0.5
_ITEMS_IN_PRIOR = 2
_MOST_ROUNDS, _TOLERANCE = 50, 1e-3
_LEAST_SHARE = 1e-9

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Votes:
    """In the order in which they were cast. Items, voters and classes are numbered from 0."""

    items: Integers
    voters: Integers
    values: Integers
    known: Integers
    """Each item's true class, or `UNKNOWN`."""
    voter_count: int
    classes: int = 2

    def __getitem__(self, chosen: NDArray[np.bool_] | Integers) -> "Votes":
        return replace(
            self, items=self.items[chosen], voters=self.voters[chosen], values=self.values[chosen]
        )

    def tally(self) -> Integers:
        """Over class and item."""
        cells = self.values * len(self.known) + self.items
        counts = np.bincount(cells, minlength=self.classes * len(self.known))
        return counts.reshape(self.classes, -1)


@dataclass(frozen=True)
class Judgement:
    shares: Floats
    """Over class and item: probabilities, or under the interval rule, shares of the votes."""
    counted: Integers
    """The votes that each item's shares rest on."""
    prior: Floats
    """How common each class is."""
    records: Floats
    """Over true class, voter and vote: how likely that vote is."""

    @property
    def weights(self) -> Floats:
        """With two classes: what each voter's no and yes add to the log odds of a yes."""
        return np.asarray(np.log(self.records[1] / self.records[0]))


@dataclass(frozen=True)
class Rule:
    name: str = RULES[0]
    certainty: float = CERTAINTY
    """The probability at which the Bayesian rule stops."""

    def __post_init__(self) -> None:
        if self.name not in RULES:
            raise InputError(f"--rule is '{self.name}'. {suggest(self.name, RULES)}")
        if not 0.5 < self.certainty < 1:
            raise InputError(f"--certainty is {self.certainty}. Give one between 0.5 and 1.")

    def judge(self, votes: Votes) -> Judgement:
        if self.name == "bayes":
            return _weighed(votes)
        tally = votes[self._until_sure(votes)].tally()
        counted, even = tally.sum(axis=0), np.full(2, 0.5)
        shares = np.where(counted > 0, tally / np.maximum(counted, 1), 0.5)
        return Judgement(shares, counted, even, np.full((2, votes.voter_count, 2), 0.5))

    def is_sure(self, share: Floats, counted: Integers, prior: float = 0.5) -> NDArray[np.bool_]:
        """Of two classes, where `share` and `prior` are those of either one."""
        if self.name == "bayes":
            # The votes must convince by themselves too, or a rare class would often be missed.
            alone = share * (1 - prior) / (share * (1 - prior) + (1 - share) * prior)
            least = np.maximum(np.minimum(share, alone), 1 - np.maximum(share, alone))
            clear: NDArray[np.bool_] = least >= self.certainty - _LEAST_SHARE
        else:
            clear = np.abs(share - 0.5) > _Z_95 * np.sqrt(
                share * (1 - share) / np.maximum(counted, 1)
            )
        return clear & (counted >= _FEWEST_VOTES[self.name])

    def after_vote(self, share: Floats, counted: Integers, yes: Integers, weight: Floats) -> Floats:
        """The share of yes with one more vote, without judging all votes anew."""
        if self.name == "interval":
            return (np.rint(share * counted) + yes) / (counted + 1)
        odds = share / np.maximum(1 - share, _LEAST_SHARE) * np.exp(weight)
        return np.clip(odds / (1 + odds), _LEAST_SHARE, 1 - _LEAST_SHARE)

    def _until_sure(self, votes: Votes) -> Integers:
        """The positions of each item's votes, up to the one that settled it."""
        order = np.argsort(votes.items, kind="stable")
        items = votes.items[order]
        first = np.searchsorted(items, items)

        def before(marks: NDArray[np.bool_] | Integers) -> Integers:
            earlier = np.cumsum(marks) - marks
            return np.asarray(earlier - earlier[first])

        counted, values = np.arange(len(items)) - first + 1, votes.values[order]
        sure = self.is_sure((before(values) + values) / counted, counted)
        return np.asarray(order[before(sure) == 0])


def new_voter_weights() -> Floats:
    """As `Judgement.weights`, for a voter with no record."""
    return np.log([_WRONG / _RIGHT, _RIGHT / _WRONG])


def _weighed(votes: Votes) -> Judgement:
    """Dawid and Skene's model, with a Dirichlet prior on each voter's record.

    A vote is weighed by its voter's record on the other items. Otherwise a voter with few votes
    would vouch for their own, and an item would seem sure too early.
    """
    classes, tally = votes.classes, votes.tally()
    counted, seeded = tally.sum(axis=0), votes.known != UNKNOWN
    truth = np.eye(classes)[:, votes.known[seeded]]
    start = np.where(np.eye(classes, dtype=bool), _RIGHT, _WRONG / (classes - 1))
    cells = votes.voters * classes + votes.values
    shares = tally / np.maximum(counted, 1)
    shares[:, seeded] = truth
    records, evidence = np.empty((classes, votes.voter_count, classes)), np.empty_like(shares)
    for _ in range(_MOST_ROUNDS):
        # Seeds are picked by hand, so they say nothing of how common a class is.
        prior = shares[:, (counted > 0) & ~seeded].sum(axis=1) + _ITEMS_IN_PRIOR
        prior /= prior.sum()
        for true in range(classes):
            own = shares[true, votes.items]
            said = np.bincount(cells, own, records[true].size).reshape(-1, classes) + start[true]
            seen = said.sum(axis=1)
            records[true] = said / seen[:, None]
            likelihoods = np.log((said.ravel()[cells] - own) / (seen[votes.voters] - own))
            evidence[true] = np.log(prior[true]) + np.bincount(
                votes.items, likelihoods, len(counted)
            )
        previous, shares = shares, np.exp(evidence - evidence.max(axis=0))
        shares /= shares.sum(axis=0)
        shares[:, seeded] = truth
        if np.abs(shares - previous).max(initial=0) < _TOLERANCE:
            break
    return Judgement(shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE), counted, prior, records)
