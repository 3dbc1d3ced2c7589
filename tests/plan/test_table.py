"""A table's rows, planned a column at a time, against Pillow and NumPy on each image alone."""

import numpy as np
import pytest
from pictures import picture
from PIL import Image, ImageOps

from stoker.media.renderer import Renderer
from stoker.plan.draws import Draws, Stream
from stoker.plan.sample import Fields
from stoker.plan.table import Normalization, Plan, Table


def table_of(images):
    return Table([np.array(image) for image in images], Fields({}, len(images)), Renderer())


@pytest.mark.parametrize("seed", range(20))
def test_random_columns_of_steps_equal_pillow(seed, kernels):
    rng = np.random.default_rng(seed)
    images = [picture(*rng.integers(5, 150, 2).tolist(), seed=i) for i in range(8)]
    table = table_of(images)
    for kind in rng.integers(4, size=5):
        rows = np.flatnonzero(mask := rng.random(8) < 0.7)
        plan, (a, b), (c, d) = (
            Plan(table)[mask],
            rng.integers(-4, 9, (2, len(rows))),
            rng.integers(1, 140, (2, len(rows))),
        )
        if kind == 0:
            plan.crop(a, b, c, d)
        elif kind == 1:
            plan.resize(c, d, "bilinear", True)
        elif kind == 2:
            plan.flip(False, a > 0)
        else:
            plan.pad(abs(a), abs(b), 2, 0, "constant", (9, 80, 200))
        for row, left, top, width, height in zip(rows, a.tolist(), b.tolist(), c.tolist(), d.tolist(), strict=True):
            image = images[row]
            images[row] = [
                image.crop((left, top, left + width, top + height)),
                image.resize((width, height), Image.Resampling.BILINEAR),
                ImageOps.mirror(image) if left > 0 else image,
                ImageOps.expand(image, (abs(left), abs(top), 2, 0), (9, 80, 200)),
            ][kind]
    for row, image in enumerate(images):
        np.testing.assert_array_equal(Plan(table, row).pixels(), image)


def test_a_row_that_cannot_take_a_step_fails_alone():
    table = table_of([picture(9, 9), picture(3, 3)])
    Plan(table).blur(4, 4, 1.0)
    Plan(table).resize(5, 5, "nearest", True)
    assert list(table.errors) == [1]
    assert "3x3" in str(table.errors[1][1])
    assert Plan(table, 0).pixels().shape == (5, 5, 3)


@pytest.mark.parametrize("floats", [False, True])
def test_erasing_noise_is_numpys(floats):
    plan, seed = Plan(table_of([picture(40, 30)]), 0), 0x0123456789ABCDEF
    if floats:
        plan.normalize(Normalization(None, (1.0,) * 3, (0.0,) * 3))
    plan.erase(np.array([[3], [2], [31], [21]]), (), np.array([seed], np.uint64))
    numpys, shape = np.random.RandomState(divmod(seed, 1 << 32)), (21, 31, 3)
    noise = numpys.standard_normal(shape).astype(np.float32) if floats else numpys.randint(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(plan.pixels()[2:23, 3:34], noise)


def test_a_column_of_draws_is_each_rows_own_stream():
    keys = np.array([1, 2**63, 7], np.uint64)
    draws, streams = Draws(keys, 5), [Stream(int(key), 5) for key in keys]
    assert draws.uniform(2, 3, np.array([True, False, True])).tolist() == [
        streams[0].uniform(2, 3),
        0,
        streams[2].uniform(2, 3),
    ]
    assert draws.below(np.array([10, 1000, 3])).tolist() == [
        one.below(n) for one, n in zip(streams, (10, 1000, 3), strict=True)
    ]
