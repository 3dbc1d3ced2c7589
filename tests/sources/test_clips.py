"""How clips are chosen, and what the loader makes of them."""

import io
import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.transforms import v2
from videos import number_on, numbered, write_frames, write_video

import stoker
from stoker import ops


def videos(*lengths):
    return [
        {
            "video": np.stack([numbered(n, 32, 16) for n in range(count)]),
            "label": i,
            "frame_label": np.arange(count) * 10,
        }
        for i, count in enumerate(lengths)
    ]


def frames_of(clips, **options):
    batches = list(stoker.Loader(clips, layout="NHWC", **options))
    for batch in batches:
        assert [list(map(number_on, clip)) for clip in batch["image"]] == batch["frame"].tolist()
        assert (batch["frame_label"] == 10 * batch["frame"]).all()
    return [numbers for batch in batches for numbers in batch["frame"].tolist()]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampling": "even"}, [[3, 4, 5]]),
        ({"sampling": "even", "count": 3, "stride": 2}, [[0, 2, 4], [3, 5, 7], [5, 7, 9]]),
        ({"sampling": "windows"}, [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ({"sampling": "windows", "step": 5, "stride": 2}, [[0, 2, 4], [5, 7, 9]]),
        ({"sampling": "even_segments"}, [[1, 4, 8]]),
        ({"stride": 6, "short": "repeat"}, [[0, 6, 9]]),
        ({"stride": 6, "short": "loop"}, [[0, 6, 2]]),
    ],
)
def test_fixed_samplings(options, expected):
    assert frames_of(stoker.Clips(videos(10), 3, **options)) == expected


def test_random_starts_and_segments_reach_every_frame_alike():
    starts = Counter(clip[0] for clip in frames_of(stoker.Clips(videos(10), 3, 2, count=600), batch_size=100))
    assert sorted(starts) == list(range(6))
    assert 70 < min(starts.values()) <= max(starts.values()) < 130
    clips = frames_of(stoker.Clips(videos(10), 3, sampling="segments", count=60))
    assert [set(part) for part in zip(*clips, strict=True)] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}]


def test_short_videos():
    with pytest.raises(stoker.SampleError, match="has 4 frames, and a clip spans 5"):
        list(stoker.Loader(stoker.Clips(videos(9, 4), 3, 2)))
    with pytest.warns(UserWarning, match="1 of 3 videos are dropped"):
        clips = stoker.Clips(videos(9, 4, 5), 3, 2, short="drop")
    assert [clip["label"] for clip in clips] == [0, 2]


@given(st.lists(st.integers(3, 20), min_size=1, max_size=6), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_consecutive_clips_go_on_in_their_row_until_a_reset(lengths, batch_size, world, endless):
    clips, seen = stoker.Clips(videos(*lengths), 3, sampling="consecutive"), []
    for rank in range(world):
        loader = stoker.Loader(
            clips, batch_size=batch_size, shuffle=True, shard=(rank, world), endless=endless, threads=0
        )
        before = None
        for _, batch in zip(range(40), loader, strict=False):
            for row in np.flatnonzero(batch.valid):
                now = batch["video"][row], batch["frame"][row, 0]
                assert batch["reset"][row] or now == (before["video"][row], before["frame"][row, -1] + 1)
                seen.append((batch.index[row], batch["reset"][row]))
            before = batch
    if not endless:
        assert sorted(index for index, _ in seen) == list(range(sum(length // 3 for length in lengths)))
        assert sum(reset for _, reset in seen) < len(lengths) + batch_size * world


@pytest.mark.parametrize("sampling", ["random", "segments", "consecutive"])
def test_resume_on_another_world_size(sampling):
    clips = stoker.Clips(videos(*range(8, 20)), 3, sampling=sampling)

    def loader(rank, world):
        recipe = [ops.RandomCrop(8)]
        return stoker.Loader(clips, recipe, batch_size=4 // world, shuffle=True, shard=(rank, world), endless=True)

    whole, steps = loader(0, 1), []
    for _, batch in zip(range(30), whole, strict=False):
        steps.append((batch, json.dumps(whole.state_dict())))
    for (_, state), (expected, _) in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        halves = [loader(rank, 2) for rank in (0, 1)]
        parts = [half.load_state_dict(json.loads(state)) or half.peek() for half in halves]
        for name in expected:
            assert np.array_equal(np.concatenate([part[name] for part in parts]), expected[name])


RECIPE = [
    ops.RandomResizedCrop(16),
    ops.RandomHorizontalFlip(),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.RandAugment(),
    ops.Normalize([0.4, 0.5, 0.6], 0.2),
    ops.RandomErasing(1),
]


@pytest.mark.parametrize("layout", ["NTCHW", "NCTHW", "TNCHW", "NTHWC", "TNHWC"])
def test_each_frame_gets_what_an_image_at_that_position_would(tmp_path, layout):
    folder = write_frames(tmp_path / "v", 3, "{}.jpg", (48, 32))
    loader = stoker.Loader(
        stoker.Clips(stoker.open(folder, format="frames"), 3, count=4), RECIPE, batch_size=4, layout=layout
    )
    batch = loader.peek()
    assert (loader.spec["image"].shape, loader.spec["image"].layout) == (batch["image"].shape, layout)
    for time in range(3):
        stills = stoker.Loader([folder / f"{time}.jpg"] * 4, RECIPE, batch_size=4).peek()["image"]
        assert np.array_equal(batch["image"].transpose([layout.index(axis) for axis in "TNCHW"])[time], stills)


@pytest.mark.parametrize("next_frame", [False, True])
def test_threads_processes_and_devices_types_agree(tmp_path, next_frame):
    clips = stoker.Clips(stoker.open(write_video(tmp_path / "a.mp4")), 3, count=6, next_frame=next_frame)
    ways = [{"threads": 0}, {"threads": 3, "output": "torch"}, {"executor": "processes", "threads": 1}]
    first, *others = (stoker.Loader(clips, RECIPE, batch_size=6, layout="NCTHW", **way).peek() for way in ways)
    assert all(np.array_equal(first[name], other[name]) for other in others for name in first)


@pytest.mark.parametrize("recipe", [[], [ops.Normalize(0, 1 / 255), ops.Map(lambda sample, _: sample)]])
def test_next_frame_targets(tmp_path, recipe):
    source = [{"video": write_video(tmp_path / "a.mp4", 9), "frame_label": np.arange(18.0).reshape(9, 2)}]
    loader = stoker.Loader(stoker.Clips(source, 3, 2, count=20, next_frame=True), recipe, batch_size=20, layout="NHWC")
    batch = loader.peek()
    assert set(batch["frame"][:, 0]) == {0, 1, 2}
    for name, later in (("image", 0), ("next_image", 2)):
        assert [list(map(number_on, clip)) for clip in batch[name]] == (batch["frame"] + later).tolist()
    assert np.array_equal(batch["next_label"], batch["frame_label"] + 4)
    assert {name: spec.shape for name, spec in loader.spec.items()} == {name: batch[name].shape for name in batch}
    assert "next_image" not in stoker.Clips(source, 3, next_frame="label")[0]


def test_the_users_code_on_clips():
    clip = numbered(5, 32, 16)[None].repeat(4, axis=0)

    def made(*recipe):
        return stoker.Loader(stoker.Clips([(clip, 0)], 4), recipe, layout="NHWC").peek()["image"][0]

    assert np.array_equal(made(ImageOps.invert), 255 - clip)
    assert made(ops.Map(lambda sample, _: sample | {"image": sample["image"][::2]})).shape == (2, 16, 32, 3)
    assert np.array_equal(made(ops.Map(lambda sample, _: sample | {"image": sample["image"][0]})), clip[0])
    warped = made(v2.RandomPerspective(p=1))
    assert (warped == warped[0]).all()
    assert not np.array_equal(warped, clip)
    planes = torch.from_numpy(clip).permute(0, 3, 1, 2)
    assert torch.equal(torch.from_numpy(stoker.Loader(stoker.Clips([planes], 4)).peek()["image"][0]), planes)


@pytest.mark.parametrize("layout", ["NTCHW", "TNCHW", "NCTHW"])
def test_ops_on_whole_batches_and_collate(layout):
    flat = [
        (np.full((2, 8, width, 3), value, np.uint8), label) for label, (width, value) in enumerate([(8, 0), (6, 200)])
    ]

    def made(*recipe, **options):
        return stoker.Loader(stoker.Clips(flat, 2), recipe, batch_size=2, layout=layout, **options).peek()

    for mix in (ops.MixUp(num_classes=2), ops.CutMix(num_classes=2)):
        batch = made(ops.Resize((8, 8)), mix)
        means = batch["image"].transpose([layout.index(axis) for axis in "NTCHW"]).mean((2, 3, 4))
        assert np.abs(means - 200 * batch["label"][:, 1:]).max() <= 0.5
    assert made(ops.PadBatch(1))["image"].sum() == 200 * 2 * 8 * 6 * 3
    assert made(collate=list)[1]["image"].shape == ((3, 2, 8, 6) if layout == "NCTHW" else (2, 3, 8, 6))


def test_a_batch_shows_as_strips():
    batch = stoker.Loader(stoker.Clips(videos(9, 9), 6), batch_size=2, layout="TNCHW").peek()
    sheet = np.asarray(Image.open(io.BytesIO(batch._repr_png_())))
    shown = [[number_on(sheet[4 + 70 * row :, 4 + 100 * t :][:48, :96]) for t in range(6)] for row in range(2)]
    assert shown == batch["frame"].tolist()


def test_what_does_not_go_together():
    consecutive = stoker.Clips(videos(9), 3, sampling="consecutive")
    for make, message in [
        (lambda: stoker.Clips(videos(9), 3, step=2), "step= does not go"),
        (lambda: stoker.Clips(videos(9), 0), "length must be"),
        (lambda: stoker.subset(consecutive, 1), "Do that to their videos"),
        (lambda: stoker.Loader(stoker.Clips([{"x": 1}], 3)).peek(), 'with a "video"'),
    ]:
        with pytest.raises(stoker.StokerError, match=message):
            make()
