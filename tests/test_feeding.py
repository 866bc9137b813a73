from collections import Counter
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dossel.cube.codes import NO_IMAGE
from dossel.cube.grid import Box
from dossel.cube.store.layout import CHUNK
from dossel.parallel import Threads
from dossel.sampling.blocks import block_boxes
from dossel.sampling.splits import Split
from dossel.training.device import choose_device
from dossel.training.feed import WindowFeed
from dossel.training.team import Team
from tests.scenes import WEST, landscape, study, utm, write_pipeline, write_site, write_sites


def feeding(plan, team=None, cache=0, epochs=1):
    return closing(
        WindowFeed(plan, range(epochs), team or Team(), choose_device(False), Threads(2), cache)
    )


def first_epoch(plan, **options):
    with feeding(plan, **options) as feed:
        return list(feed.training(0)), list(feed.validation())


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    """A study on dealt sites whose bands hold each pixel's row, column and site."""
    folder, sites, labels = tmp_path_factory.mktemp("located"), [], []
    for number, shape in enumerate([(1100, 1300), (700, 600)]):
        image = np.array([*np.indices(shape), np.full(shape, number)], np.uint16) + 1
        labels.append(landscape(shape, number)[1])
        sites.append(
            write_site(folder, f"s{number}", image, labels[-1], utm(WEST + 70_000 * number))
        )
    overrides = {"train.window": 64, "train.windows_per_epoch": 16 * 70}
    return study(write_pipeline(folder, sites), overrides), labels


def test_windows_hold_the_labels_of_their_own_split_and_no_test_imagery(located):
    found, labels = located
    for batches, split in zip(first_epoch(found.plan), [Split.TRAIN, Split.VAL], strict=True):
        assert batches
        for batch in batches[::5]:
            for pixels, targets in zip(
                batch.pixels.long().numpy() - 1, batch.targets.numpy(), strict=True
            ):
                rows, columns, site = pixels[0], pixels[1], pixels[2, 0, 0]
                ground, labelled = found.splits[f"s{site}"][rows // 32, columns // 32], targets < 2
                assert labelled.any()
                assert (ground[labelled] == split).all()
                np.testing.assert_array_equal(
                    targets[labelled], labels[site][rows, columns][labelled] - 1
                )
                np.testing.assert_array_equal(targets == NO_IMAGE, ground == Split.TEST)


@pytest.mark.parametrize("size", [1, 2, 3, 16])
def test_workers_share_the_same_batches_and_validate_each_pixel_once(located, size):
    found, _ = located
    whole, _ = first_epoch(found.plan)
    validated = 0
    for rank in range(size):
        training, validation = first_epoch(found.plan, team=Team(rank, size), cache=1e9)
        assert len(training) == found.plan.steps
        for part, batch in zip(training, whole, strict=True):
            assert all(
                torch.equal(own, full[rank::size]) for own, full in zip(part, batch, strict=True)
            )
        validated += sum(int((batch.targets < 2).sum()) for batch in validation)
    assert validated == sum(found.pixels[Split.VAL])


def test_every_batch_mixes_blocks_and_sites_and_every_epoch_is_new(located):
    plan = located[0].plan
    for rows in plan.rounds(0):
        assert len({row.block for row in rows}) >= 6
        by_site = Counter(plan.block_sites[row.block] for row in rows)
        assert by_site[1] == pytest.approx(16 * 420_000 / 1_850_000, abs=2)
    assert plan.rounds(0) == plan.rounds(0)
    assert [row.block for row in plan.rounds(0)[0]] != [row.block for row in plan.rounds(1)[0]]


def test_a_round_of_batches_costs_one_block_a_lane_and_a_cache_reads_each_block_once(located):
    plan = located[0].plan
    rows = plan.rounds(0)[0]
    with feeding(plan) as feed:
        assert len(list(islice(feed.training(0), rows[0].quota))) > 20
        assert feed.bytes_read == sum(3 * 2 * np.prod(plan.blocks[row.block].shape) for row in rows)
    with feeding(plan, cache=1e9, epochs=3) as feed:
        for epoch in range(3):
            list(feed.training(epoch)), list(feed.validation())
        blocks = plan.blocks + [request for request, _ in plan.validation]
        assert feed.bytes_read <= sum(3 * 2 * np.prod(block.shape) for block in blocks)


def test_a_rare_class_is_in_many_windows(tmp_path):
    image, _ = landscape((1000, 1000))
    labels = np.ones((1000, 1000), np.uint8)
    labels[700:710, 300:310] = 2
    sites = [write_site(tmp_path, "rare", image, labels, utm(100_000), split="train")]
    training, _ = first_epoch(
        study(write_pipeline(tmp_path, sites + write_sites(tmp_path, {"v": "val"}))).plan
    )
    holding = torch.cat([(batch.targets == 1).flatten(1).any(dim=1) for batch in training])
    assert holding.float().mean() > 0.08  # by chance it would be 0.002


def test_a_collar_hides_its_labels_and_empty_blocks_are_left_out(tmp_path):
    image, labels = landscape((600, 1100))
    image[:, :, :700] = 0
    sites = [write_site(tmp_path, "a", image, labels, utm(100_000), split="train")]
    found = study(write_pipeline(tmp_path, sites + write_sites(tmp_path, {"v": "val"})))
    assert sum(found.pixels[Split.TRAIN]) == 600 * 400
    assert all(block.box.right > 700 for block in found.plan.blocks)
    batches, _ = first_epoch(found.plan)
    blank = torch.cat([batch.pixels[:, 0].long() == 0 for batch in batches])
    assert blank.any()
    assert torch.equal(blank, torch.cat([batch.targets for batch in batches]) == NO_IMAGE)


def test_a_site_smaller_than_the_window_is_padded_and_the_padding_ignored(tmp_path):
    sites = write_sites(tmp_path, {"a": "train", "b": "val"}, (60, 60))
    training, _ = first_epoch(study(write_pipeline(tmp_path, sites), {"train.window": 128}).plan)
    assert training[0].pixels.shape == (16, 3, 128, 128)
    assert ((training[0].targets < 2).sum(dim=(1, 2)) == 60 * 60).all()


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(16, 700))
def test_blocks_start_on_chunks_fit_a_window_and_cover_the_site_once(height, width, window):
    cover = np.zeros((height, width), np.uint8)
    for box in block_boxes(Box(0, 0, height, width), window):
        cover[box.slices] += 1
        assert box.top % CHUNK == box.left % CHUNK == 0
        assert box.height >= min(window, height)
        assert box.width >= min(window, width)
    assert (cover == 1).all()
