import numpy as np
import pytest

from tests.scenes import WEST, landscape, study, survey, utm, write_pipeline, write_site


def sites_with_gains(folder, gains, shares=(0.7, 0.3)):
    sites = []
    for seed, gain in enumerate(gains):
        image, labels = landscape(seed=seed, shares=shares)
        image = (image * np.reshape(gain, (-1, 1, 1))).astype(np.uint16)
        sites.append(
            write_site(folder, f"s{seed}", image, labels, utm(WEST + 9000 * seed), split="train")
        )
    return write_pipeline(folder, sites)


def sample(folder, gain=1, shares=(0.7, 0.3)):
    return survey(sites_with_gains(folder, [gain], shares))[2][0].sample


def test_statistics_use_valid_pixels_only(tmp_path):
    image = np.random.default_rng(0).normal(3000, 50, (3, 200, 200)).astype(np.uint16)
    image[:, :100] = 0
    site = write_site(tmp_path, "a", image, landscape((200, 200))[1], split="train")
    found = study(write_pipeline(tmp_path, [site])).card.normalisation
    low, centre, high = np.percentile(image[:, 100:], [5, 25, 75])
    assert found.centre == pytest.approx([centre] * 3, abs=3)
    assert found.spread == pytest.approx([(high - low) / 2] * 3, rel=0.05)


@pytest.mark.parametrize(
    ("gains", "scope"), [([1, 1, 1], "global"), ([1, [2.5, 0.6, 2], [0.4, 2, 0.5]], "site")]
)
def test_sites_are_scaled_by_their_own_statistics_only_where_that_helps(tmp_path, gains, scope):
    assert study(sites_with_gains(tmp_path, gains)).card.normalisation.scope == scope


@pytest.mark.parametrize(
    ("gain", "shares", "foreign"), [(1, (1, 0), False), (1, (0, 1), False), (4, (0.7, 0.3), True)]
)
def test_another_scale_is_noticed_but_a_site_of_one_class_is_not(tmp_path, gain, shares, foreign):
    fitted = study(sites_with_gains(tmp_path / "training", [1, 1])).card.normalisation
    new = sample(tmp_path / "new", gain, shares)
    assert fitted.is_foreign(new) == foreign
    assert fitted.statistics(new)[0].ravel() == pytest.approx(
        gain * np.array(fitted.centre), rel=0.02
    )


def test_the_noise_of_unbroken_forest_is_not_stretched_into_clearings(tmp_path):
    fitted = study(
        sites_with_gains(tmp_path / "a", [1, 1]), {"train.normalise": "site"}
    ).card.normalisation
    _, spread = fitted.statistics(sample(tmp_path / "b", gain=2, shares=(1, 0)))
    assert spread.ravel() == pytest.approx(2 * np.array(fitted.spread), rel=0.15)


def test_a_scene_that_is_nearly_all_cloud_keeps_the_training_scale(tmp_path):
    fitted = study(sites_with_gains(tmp_path / "training", [1, 1])).card.normalisation
    cloudy = sample(tmp_path / "new")
    cloudy.values[: len(cloudy) * 95 // 100] = 9000
    assert not fitted.is_foreign(cloudy)


@pytest.mark.parametrize(("dtype", "scope"), [("uint8", "site"), ("uint16", "global")])
def test_a_single_site_is_taken_for_stretched_if_it_has_eight_bits(tmp_path, dtype, scope):
    image, labels = landscape()
    site = write_site(tmp_path, "a", (image // 20).astype(dtype), labels)
    assert study(write_pipeline(tmp_path, [site])).card.normalisation.scope == scope
