import numpy as np
import pytest
import torch

import dossel
from dossel.cube.store.layout import Band
from dossel.sampling.normalisation import PixelSample, fit_normalisation, fit_to_dates
from dossel.sampling.sizing import epoch_pixels, members_for, window_for
from dossel.training.inputs import levelled
from tests.scenes import SPECTRA, WEST, landscape, study, survey, utm, write_pipeline, write_site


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


def two_dates(seed, burnt_share, haze):
    rng, labels = np.random.default_rng(seed), (np.arange(4000) < 4000 * burnt_share).astype("u1")
    before = SPECTRA[0] * rng.uniform(0.8, 1.2, (4000, 1))
    after = before * np.where(labels[:, None], [1, 0.5, 1.3], 1) * haze
    values = np.stack([before, after], axis=2) + rng.normal(0, 20, (4000, 3, 2))
    return PixelSample(values, np.ones_like(values), labels)


@pytest.fixture(scope="module")
def levelling():
    training = [two_dates(0, 0.2, [1, 1, 1]), two_dates(1, 0.3, [1.3, 1.05, 1])]
    return fit_to_dates(fit_normalisation(training, [], "auto", False), training)[0]


def change_of(normalisation, sample):
    return np.diff(normalisation.levelled(sample))[..., 0] @ normalisation.changes[0].gauge


def test_haze_between_dates_is_taken_away_and_the_burn_stays(levelling):
    hazy = two_dates(2, 0.2, [1.6, 1.2, 0.9])
    change = change_of(levelling, hazy)
    assert np.median(change[hazy.labels == 0]) == pytest.approx(0, abs=0.1)
    assert np.median(change[hazy.labels == 1]) == pytest.approx(1, abs=0.15)


def test_a_site_that_burnt_whole_keeps_its_change(levelling):
    assert np.median(change_of(levelling, two_dates(2, 1, [1, 1, 1]))) > 0.75


def test_the_device_scales_stored_values_as_the_statistics_say(levelling):
    sample, bands = two_dates(2, 0.2, [1.6, 1.2, 0.9]), [Band("any", "uint16", 0.5, -100)] * 3
    stored = torch.from_numpy((sample.values + 100) * 2).flatten(1).T[None, :, :, None]
    found = levelled(stored, torch.from_numpy(levelling.scaling(sample, bands))[None])
    np.testing.assert_allclose(
        found[0, :, :, 0].T, levelling.levelled(sample).reshape(-1, 6), atol=1e-3
    )


def test_a_model_that_scales_by_site_maps_small_sites_of_one_class(tmp_path):
    pipeline = sites_with_gains(tmp_path, [1, [2.5, 0.6, 2], [0.4, 2, 0.5]])
    model = dossel.run(
        pipeline, tmp_path / "out", overrides={"train.epochs": 4}, progress=False
    ).model
    site = write_site(tmp_path, "forest", *landscape((100, 100), 9, (1, 0)))
    mapped = dossel.predict(
        model, write_pipeline(tmp_path, [site]), tmp_path / "new", progress=False
    )
    assert mapped.metrics["test"]["overall"]["accuracy"] > 0.98


@pytest.mark.parametrize(
    ("pixels", "side", "window", "members"),
    [(10_000, 50, 32, 8), (130_000, 130, 64, 8), (5e6, 900, 64, 2), (1e8, 7000, 128, 1)],
)
def test_the_recipe_sizes_itself_to_the_ground(pixels, side, window, members):
    assert (window_for(pixels, [side]), members_for(pixels)) == (window, members)
    assert pixels <= epoch_pixels(pixels) < 30 * pixels
