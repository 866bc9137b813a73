"""What holds for any grid, window, split and stitching."""

from itertools import combinations

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyproj import Geod

from dossel.config.schema import Data, Train
from dossel.cube.area import at_resolution, grid_over
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import (
    LON_LAT,
    aligned_box,
    area_mask,
    box_around,
    clipped,
    covering_box,
    north_up,
    outline,
    pixel_hectares,
    reprojected,
)
from dossel.cube.store.folders import DiskFolder
from dossel.cube.store.layout import Band, Cube
from dossel.inference.tiles import stitch, taper, tile_groups
from dossel.sampling.blocks import grid_boxes
from dossel.sampling.plan import SplitSite, make_plan
from dossel.sampling.splits import Split, assign_splits
from dossel.sampling.survey import CELL, Survey, cells_to_pixels
from tests.scenes import UTM, utm

seeds, sides, shifts = st.integers(0, 999), st.integers(1, 60), st.integers(-70, 70)
boxes = st.builds(Box, shifts, shifts, sides, sides)
transforms = {
    UTM: st.builds(utm, st.floats(3e5, 7e5), st.floats(4e6, 9.9e6), st.floats(3, 300)),
    "EPSG:4326": st.builds(utm, st.floats(-170, 170), st.floats(-70, 70), st.floats(1e-4, 3e-3)),
}
grids = st.one_of(
    st.builds(Grid, st.just(crs), transform, sides, sides) for crs, transform in transforms.items()
)


def pixels(box):
    rows, columns = range(box.top, box.bottom), range(box.left, box.right)
    return {(row, column) for row in rows for column in columns}


@given(boxes, boxes)
def test_an_intersection_holds_the_pixels_of_both(first, second):
    shared = first.intersection(second)
    assert (pixels(shared) if shared else set()) == pixels(first) & pixels(second)


@given(boxes, sides, sides)
def test_the_pieces_of_a_box_hold_each_pixel_once(box, height, width):
    pieces = list(box.divide(height, width))
    assert sorted(pixel for piece in pieces for pixel in pixels(piece)) == sorted(pixels(box))
    assert all(piece.height <= height and piece.width <= width for piece in pieces)


@given(boxes)
def test_a_pixel_gets_the_value_of_the_cell_that_it_lies_in(box):
    cells = box.coarsened(CELL)
    assert pixels(cells) == {(row // CELL, column // CELL) for row, column in pixels(box)}
    rows, columns = np.indices(cells.shape)
    spread = cells_to_pixels(100 * (rows + cells.top) + columns + cells.left, box)
    rows, columns = np.indices(box.shape)
    assert (spread == 100 * ((rows + box.top) // CELL) + (columns + box.left) // CELL).all()


@given(grids, boxes)
def test_a_part_of_a_grid_is_found_again_from_its_ground(grid, box):
    part = grid.part(box)
    assert aligned_box(grid, part) == box
    assert aligned_box(grid, grid_over(outline(part), grid, "")) == box
    assert box_around(reprojected(outline(part, LON_LAT), LON_LAT, grid.crs), grid) == box
    if shared := box.intersection(grid.box):
        assert pixels(shared) <= pixels(covering_box(grid, part)) <= pixels(shared.grown(1))


@given(grids, st.floats(0.01, 0.99))
def test_a_shift_by_part_of_a_pixel_is_not_aligned(grid, shift):
    moved = Grid(grid.crs, grid.transform @ Affine.translation(0, shift), *grid.box.shape)
    assert aligned_box(grid, moved) is None


@given(grids, st.floats(0, 360), st.booleans(), st.floats(5, 500))
def test_an_upright_or_resampled_grid_covers_the_same_ground(grid, angle, flipped, metres):
    step = grid.transform @ Affine.rotation(angle) @ Affine.scale(1, -1 if flipped else 1)
    turned = Grid(grid.crs, step, *grid.box.shape)
    for other in (upright := north_up(turned)), at_resolution(upright, metres, ""):
        assert other.transform.a > other.transform.b == other.transform.d == 0 > other.transform.e
        assert outline(other).buffer(other.transform.a / 1000).covers(outline(turned))


@given(grids)
def test_the_pixels_hectares_add_up_to_the_ellipsoids(grid):
    ring = shapely.segmentize(outline(grid, LON_LAT), 1e-3)
    square_metres, _ = Geod(ellps="WGS84").geometry_area_perimeter(ring)
    assert pixel_hectares(grid).sum() == pytest.approx(abs(square_metres) / 1e4, rel=1e-4)


@given(seeds, sides, sides)
@example(seed=1, height=1, width=8)  # an edge meets the corner of a block's rim
@example(seed=508, height=1, width=8)  # an edge falls two rows in each column
def test_neighbouring_areas_share_out_each_pixel_whatever_the_blocks(seed, height, width):
    """Their borders run through pixel centres, and they are clipped first, as a build does."""
    rng, grid = np.random.default_rng(seed), Grid(UTM, utm(), 40, 40)
    corners = np.column_stack(grid.transform @ tuple(rng.integers(-10, 50, (2, 9)) + 0.5))
    area = shapely.make_valid(shapely.Polygon(corners), method="structure")
    whole, rest = area_mask(area, grid), outline(grid.part(grid.box.grown(20))).difference(area)
    assert (whole != area_mask(rest, grid)).all()
    for box in grid.box.divide(height + 9, width + 9):
        part = grid.part(box)
        assert (area_mask(clipped(area, part, margin=2), part) == whole[box.slices]).all()


@given(st.integers(1, 400), st.integers(1, 400), st.integers(16, 128), st.floats(0, 0.75))
def test_fixed_windows_lie_in_the_site_and_leave_less_than_a_stride(height, width, window, share):
    site, overlap = Box(0, 0, height, width), int(window * share)
    found, cover = grid_boxes(site, window, overlap), np.zeros(site.shape, bool)
    for box in found:
        assert box.intersection(site).shape == (min(window, height), min(window, width))
        cover[box.slices] = True
    last = found[-1]
    assert cover[: last.bottom, : last.right].all()
    assert max(height - last.bottom, width - last.right) < window - overlap


def surveyed(name, box, seed):
    """A site at some pixels of the default grid. A fifth of its cells have no imagery."""
    rng, grid = np.random.default_rng(seed), Grid(UTM, utm(), 1, 1).part(box)
    imaged = rng.random(grid.box.coarsened(CELL).shape) < 0.8
    imaged[0, 0] = True
    counts = (rng.integers(1, 500, (*imaged.shape, 2)) * imaged[..., None]).astype(np.uint16)
    bands = (Band("red", "uint16"),)
    cube = Cube(name, DiskFolder(None), grid, bands, (None,), ("a", "b"), False, False, {})
    return Survey(cube, list(bands), imaged, counts, None, None)


def split(surveys, declared, **holdout):
    sites = [{"name": name, "split": to, "images": "a.tif"} for name, to in declared.items()]
    return assign_splits(surveys, Data(bands=["red"], sites=sites, holdout=holdout))


places = st.builds(Box, *[st.integers(0, 300)] * 2, *[st.integers(20, 300)] * 2)
declarations = st.sampled_from([None, "train", "val", "test"])


@given(st.lists(st.tuples(places, declarations), min_size=2, max_size=4), seeds)
def test_no_ground_is_in_two_splits_and_the_order_of_sites_plays_no_part(sites, seed):
    surveys = [surveyed(f"s{n}", box, seed + n) for n, (box, _) in enumerate(sites)]
    declared = {f"s{n}": to for n, (_, to) in enumerate(sites)}
    tables, layers = split(surveys, declared, seed=seed), np.zeros((len(sites), 600, 600), np.uint8)
    for layer, survey, (box, to) in zip(layers, surveys, sites, strict=True):
        table = tables[survey.name]
        layer[box.slices] = cells_to_pixels(table * survey.imaged, survey.cube.grid.box)
        assert (table == Split.TEST).all() if to == "test" else not to or Split.TEST not in table
    for first, second in combinations(layers, 2):
        assert ((first == second) | (first == Split.CUT) | (second == Split.CUT)).all()
    again = split(surveys[::-1], dict(reversed(declared.items())), seed=seed)
    assert all((again[name] == table).all() for name, table in tables.items())


@given(st.integers(250, 2500), st.integers(250, 2500), st.floats(0.05, 0.4), seeds)
def test_dealt_ground_follows_the_shares(height, width, share, seed):
    survey = surveyed("a", Box(0, 0, height, width), seed)
    table = split([survey], {"a": None}, val=share, test=0.45 - share, seed=seed)["a"]
    found = np.bincount(table[survey.imaged], minlength=len(Split)) / survey.imaged.sum()
    assert found == pytest.approx([0, 0.55, share, 0.45 - share], abs=0.08)


@settings(max_examples=25)
@given(st.integers(100, 1500), st.integers(100, 1500), st.integers(16, 300), seeds)
def test_windows_stay_in_their_block_and_validation_sees_each_cell_once(
    height, width, window, seed
):
    survey = surveyed("a", Box(0, 0, height, width), seed)
    table = split([survey], {"a": None}, seed=seed)["a"]
    train = Train(window=window, batch=3, windows_per_epoch=120, seed=seed)
    plan = make_plan([SplitSite(survey, table, np.zeros((5, 1), np.float32))], train)
    rounds = plan.rounds(0)
    for lane in zip(*rounds, strict=True):
        assert sum(row.quota for row in lane) == 40
        for row in lane:
            block = plan.blocks[row.block]
            for top, left in plan.corners(row).tolist():
                box = Box(top, left, window, window)
                assert box.intersection(Box(0, 0, *block.shape)) == box
                assert (block.masks[box.coarsened(CELL).slices] == 0).any()
    assert rounds == plan.rounds(0) != plan.rounds(1)
    seen, side = np.zeros(table.shape, int), plan.validation_window
    for block, corners in plan.validation:
        for top, left in (corners + block.box[:2]).tolist():
            seen[Box(top, left, side, side).intersection(block.box).coarsened(CELL).slices] += 1
    assert (seen[table == Split.VAL] == 1).all()


@settings(max_examples=25)
@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(96, 1200), st.floats(0, 0.5))
def test_blending_tiles_that_agree_gives_their_picture_back(height, width, tile, share):
    site, overlap = Box(0, 0, height, width), int(tile * share)
    picture = np.random.default_rng(0).random(site.shape, np.float32)

    def sums(group):
        scores = np.zeros((2, *group.box.shape), np.float32)
        for box in group.tiles:
            weights, own = taper(box, overlap), scores[:, *box.within(group.box).slices]
            own += weights * picture[box.slices], weights
        return group, scores

    blended = np.full(site.shape, np.nan, np.float32)
    for box, (weighted, weights) in stitch(map(sums, tile_groups(site, tile, overlap))):
        blended[box.slices] = weighted / weights
    assert np.abs(blended - picture).max() < 1e-5
