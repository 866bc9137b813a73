import numpy as np

import dossel
from dossel.cli import main
from dossel.workflows.crowd.adding import add_chips
from dossel.workflows.crowd.labels import export_labels
from tests import chips
from tests.crowd import chips_of, vote_on_all


def test_a_growing_export_retrains_and_the_champion_orders_the_pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, decisions = np.random.default_rng(0), []
    for month in "may", "june":
        for number in range(40):
            colour = chips.COLOURS["pasture" if number % 2 else "forest"]
            chips.write_picture(
                tmp_path / f"chips/{month}/{number}.png", chips.picture(colour, rng)
            )
        add_chips("São Félix", "chips", progress=False)
        vote_on_all("São Félix", lambda name: int(name[-1]) % 2 == 1)
        for _ in range(2):
            pipeline, model = export_labels("São Félix"), {"model": chips.TINY}
            decisions.append(dossel.retrain(pipeline, overrides=model, progress=False))
    assert [one.version for one in decisions] == [1, None, 2, None]
    assert decisions[0].decision == "promoted"
    assert main(["crowd", "order", "São Félix", "models:/crowd-São-Félix@champion"]) == 0
    assert chips_of("São Félix")["priority"].max() < 1
