"""How much of the spread of the scores each key explains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from dossel.tuning.trials import Trial

_FEWEST_TRIALS = 6


def as_numbers(values: pd.Series) -> pd.Series | None:
    """None unless every value that is set is a number."""
    numbers = pd.to_numeric(values.astype(str).where(values.notna()), errors="coerce")
    return numbers if numbers.count() == values.count() else None


def varied_settings(trials: Sequence[Trial]) -> pd.DataFrame:
    """A column for each key that differs between trials. NaN where a trial does not set it."""
    table = pd.DataFrame([{k: str(v) for k, v in trial.settings.items()} for trial in trials])
    return table.loc[:, table.nunique(dropna=False) > 1]


def importances(trials: Sequence[Trial]) -> dict[str, float]:
    """Shares of a random forest's fit to the trials' ranks, largest first. Empty for few trials.

    A trial that was stopped ranks below all that came further, and one that failed comes last.
    """
    standings = [
        (t.status == "finished", len(t.curve) * (t.status == "stopped"), t.score or 0)
        for t in trials
    ]
    table = varied_settings(trials)
    if len(trials) < _FEWEST_TRIALS or len(set(standings)) < 2 or table.empty:
        return {}
    columns = {
        key: pd.get_dummies(values, dummy_na=True)
        if (numbers := as_numbers(values)) is None
        else numbers.rank().fillna(0).to_frame()
        for key, values in table.items()
    }
    joined = pd.concat(columns, axis=1)
    ranks = [sorted(standings).index(standing) for standing in standings]
    forest = RandomForestRegressor(200, min_samples_leaf=2, random_state=0)
    shares = pd.Series(forest.fit(joined.to_numpy(np.float64), ranks).feature_importances_)
    summed = shares.groupby(joined.columns.get_level_values(0)).sum().sort_values(ascending=False)
    return {str(key): float(share) for key, share in summed.items()}
