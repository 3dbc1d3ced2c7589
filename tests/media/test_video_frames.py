"""A clip's frames are those of a sequential decode."""

import json
import os

import av
import numpy as np
import psutil
import pytest
from servers import Server
from videos import assert_same, number_on, numbered, sequential, write_video

import stoker
from stoker import ops
from stoker.media.video import decoding, scan, table

X265 = "log-level=none:pools=none:keyint=8:min-keyint=8"
KINDS = {
    "h264.mp4": {},
    "open-gop.mp4": {"options": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:scenecut=0"}},
    "interlaced.mp4": {"options": {"x264-params": "interlaced=1"}},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "edit-list.mp4": {"times": lambda n: 40 * (n - 5)},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": X265}},
    "hevc-layers.mkv": {"codec": "libx265", "options": {"x265-params": X265 + ":temporal-layers=3"}},
    "b-frames.avi": {"codec": "mpeg4", "max_b_frames": 2},
    "h264.avi": {},
    "variable.mkv": {"times": lambda n: 10 * n + n * n},
    "late.mp4": {"times": lambda n: 90_000 + 40 * n},
    "h264.ts": {},
    "bare.h264": {},
    "h264.flv": {},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2},
    "wmv.wmv": {"codec": "wmv2"},
    "vp8.webm": {"codec": "libvpx", "options": {"auto-alt-ref": "1", "lag-in-frames": "16"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "5"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"preset": "12"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "odd.mkv": {"codec": "ffv1", "size": (97, 63)},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "444.mp4": {"pix_fmt": "yuv444p"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "raw.avi": {"codec": "rawvideo", "pix_fmt": "bgr24"},
}


def batches(path, length, stride=1, recipe=(), epochs=1, **options):
    loader = stoker.Loader(stoker.Clips(stoker.open(path), length, stride, **options), recipe, layout="NHWC")
    return [batch for _ in range(epochs) for batch in loader]


@pytest.mark.slow
def test_random_clips_of_real_videos(shared):
    cases = json.loads((shared / "data/video/cases.json").read_text())["cases"]
    assert len(cases) == 10
    for case in cases:
        path = shared / "data/video" / case["file"]
        whole, means = sequential(path), json.loads((path.parent / case["per_frame"]).read_text())["mean_rgb"]
        assert len(stoker.Clips(stoker.open(path), 1, sampling="windows")) == case["decoded_frames"]
        found = batches(path, 3, 1 + (len(whole) > 3), count=6) + batches(path, 3, sampling="even", count=2)
        for batch in found + batches(path, 3, sampling="segments", count=2):
            clip, numbers = batch["image"][0], batch["frame"][0]
            assert_same(clip, whole[numbers])
            assert np.abs(clip.mean((1, 2)) - np.array(means)[numbers]).max() < 1.5


@pytest.mark.parametrize("name", KINDS)
def test_every_start_in_every_kind_of_file(tmp_path, name):
    whole = sequential(path := write_video(tmp_path / name, **KINDS[name]))
    found = batches(path, 3, 2, sampling="windows", step=1)
    assert [batch["frame"][0, 0] for batch in found] == list(range(len(whole) - 4))
    for batch in found + batches(path, 4, sampling="segments", count=8):
        assert_same(batch["image"][0], whole[batch["frame"][0]])


def test_a_late_frame_and_then_an_early_one(tmp_path):
    clips = stoker.Clips(stoker.open(write_video(tmp_path / "a.mp4", 160, **KINDS["hevc.mp4"])), 1, sampling="windows")
    assert [number_on(clips[number]["image"][0]) for number in (159, 35)] == [159, 35]


@pytest.mark.parametrize("colorspace", [1, 2, 4, 6, 7, 9])
@pytest.mark.parametrize("color_range", [1, 2])
def test_regions_by_the_streams_matrix_and_range(tmp_path, kernels, colorspace, color_range):
    path = write_video(tmp_path / "a.mp4", 4, size=(102, 66), colorspace=colorspace, color_range=color_range)
    whole = sequential(path)
    for batch in batches(path, 2, recipe=[ops.RandomCrop((31, 45))], count=8):
        left, top = batch.geometry[0].inverse().points([0, 0]).astype(int)
        assert_same(batch["image"][0], whole[batch["frame"][0], top : top + 31, left : left + 45])


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation(tmp_path, degrees, mirrored, pix_fmt):
    plain = sequential(write_video(tmp_path / "plain.mp4", 2, pix_fmt=pix_fmt))
    path = write_video(tmp_path / "a.mp4", 2, turn=(degrees, mirrored), pix_fmt=pix_fmt)
    upright = np.rot90(plain, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    [batch] = batches(path, 2, recipe=[ops.Pad((-3, -5, -8, -2))])
    assert_same(batch["image"][0], upright[:, 5:-2, 3:-8])
    assert_same(stoker.Clips(stoker.open(path, orient=False), 2)[0]["image"], plain)


def test_a_size_that_changes_in_mid_stream(tmp_path):
    parts = [write_video(tmp_path / f"{width}.h264", 12, size=(width, 64)).read_bytes() for width in (96, 160)]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    [batch] = batches(tmp_path / "both.h264", 24)
    assert batch["image"].shape == (1, 24, 64, 96, 3)
    assert list(map(number_on, batch["image"][0])) == [*range(12)] * 2


@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.mp4", "hevc.mp4", "b-frames.avi", "h264.ts", "vp9.webm"])
def test_no_more_is_decoded_than_needed(tmp_path, monkeypatch, name):
    clips = stoker.Clips(stoker.open(write_video(tmp_path / name, 100, **KINDS[name])), 2, sampling="windows")
    tries, frames_from = [], decoding.frames_from
    monkeypatch.setattr(decoding, "frames_from", lambda *given: tries.append(given[3]) or frames_from(*given))
    starts = [clip["frame"][0] for clip in clips]
    assert len(tries) == len(starts) == 50
    assert all(start - runs[0][0] < 17 for start, runs in zip(starts, tries, strict=True))


def test_a_table_is_built_once_and_dies_with_its_file(tmp_path, monkeypatch, cache):
    path, scans, real = write_video(tmp_path / "data/a.mp4", 20), [], scan.scan
    monkeypatch.setattr(scan, "scan", lambda *given, **named: scans.append(1) or real(*given, **named))

    def count():
        table._recent.clear()  # as in another process
        return len(stoker.Clips(stoker.open(path), 1, sampling="windows")), len(scans)

    assert [count(), count()] == [(20, 1), (20, 1)]
    [data] = cache.glob("seek/*.data")
    data.write_bytes(data.read_bytes()[:40] + bytes(8) + data.read_bytes()[48:])
    assert count() == (20, 2)
    write_video(path, 30)
    assert count() == (30, 3)
    assert os.listdir(path.parent) == ["a.mp4"]


def test_no_file_stays_open(tmp_path):
    for number in range(20):
        write_video(tmp_path / f"{number}.{('mp4', 'ts')[number % 2]}", 14)
    with stoker.Loader(stoker.Clips(stoker.open(tmp_path), 2), threads=0, batch_size=4) as loader:
        assert len(list(loader)) == 5
        assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_videos_behind_a_url(tmp_path):
    whole = [sequential(write_video(tmp_path / "videos/a" / name)) for name in ("1.mp4", "2.ts")]
    with Server(tmp_path) as server:
        for batch in batches(f"{server.url}/videos", 4, count=4):
            assert_same(batch["image"][0], whole[batch["video"][0]][batch["frame"][0]])


def damaged(folder, kind):
    content = write_video(
        folder / "good.mp4", muxing={"movflags": "faststart"} if kind != "no moov" else None
    ).read_bytes()
    half = len(content) // 2
    forms = {
        "empty": b"",
        "html": b"<html>Not found</html>",
        "playlist": f"ffconcat version 1.0\nfile {folder / 'good.mp4'}\n".encode(),
        "no moov": content[:half],
        "cut": content[:half],
        "zeros": content[:half] + bytes(2000) + content[half + 2000 :],
    }
    (folder / "bad.mp4").write_bytes(forms[kind])
    return stoker.Clips(stoker.open(folder), 40)


@pytest.mark.parametrize("kind", ["empty", "html", "playlist", "no moov", "cut", "zeros"])
def test_a_damaged_video_obeys_on_error(tmp_path, kind):
    clips = damaged(tmp_path, kind)
    with pytest.raises(stoker.SampleError, match=r"bad\.mp4 \(sample 0\): .*(empty|opened|moov|damaged)"):
        list(stoker.Loader(clips))
    with pytest.warns(UserWarning, match="bad.mp4"):
        replaced, masked = (next(iter(stoker.Loader(clips, batch_size=2, on_error=way))) for way in ("replace", "mask"))
    assert replaced["video"].tolist() == [1, 1]
    assert masked.valid.tolist() == [False, True]
    assert masked["image"].any(axis=(1, 2, 3, 4)).tolist() == [False, True]


def test_damage_can_be_painted_over(tmp_path):
    damaged(tmp_path, "zeros")
    clips = stoker.Clips(stoker.open(tmp_path / "bad.mp4", strict=False), 1, sampling="windows")
    numbers = [number_on(clip["image"][0]) for clip in clips]
    assert 20 < len(numbers) < 40
    assert numbers[:5] + numbers[-3:] == [0, 1, 2, 3, 4, 37, 38, 39]


def test_a_header_that_claims_more_frames(tmp_path):
    path = write_video(tmp_path / "a.avi", 20, "mpeg4")
    content = bytearray(path.read_bytes())
    for at in (content.index(b"avih") + 24, content.index(b"strh") + 40):
        content[at] = 200
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 200
    assert [number_on(batch["image"][0, 0]) for batch in batches(path, 1, sampling="windows")] == list(range(20))


def test_timestamps_that_only_count_packets_do_not_decide_the_order(tmp_path):
    """As `ffmpeg -i x.avi -c copy x.mp4` leaves them. The B-frames start late, so the first frames look right."""
    with av.open(str(tmp_path / "x.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, options={"x264-params": "b-adapt=0:scenecut=0"})
        stream.width, stream.height, packets = 96, 64, []
        for number in range(40):
            frame = av.VideoFrame.from_ndarray(numbered(number))
            frame.pts, frame.pict_type = number, 2 * (0 < number < 20)
            packets += stream.encode(frame)
        packets += stream.encode()
        assert [packet.pts for packet in packets] != list(range(40))
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number
            container.mux(packet)
    clip = stoker.Clips(stoker.open(tmp_path / "x.mp4"), 40)[0]["image"]
    assert list(map(number_on, clip)) == list(range(40))
