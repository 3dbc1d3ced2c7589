"""Measures clips beside torchcodec and, for folders of JPEG frames, torch's DataLoader: video.py [VIDEO ...].

A clip is 16 frames from a random start, with one random 224 crop, as uint8. torchcodec needs FFmpeg's libraries.
"""

import random
import sys
import tempfile
from pathlib import Path

from harness import SHARED, SIDE, interleave, machine, measure, python_with, show_table

LENGTH, CLIPS, BATCH = 16, 64, 8
REAL = ["SOX5yA1l24A.mp4", "R6llTwEh07w.mp4", "v_SoccerJuggling_g23_c01.avi"]


def main(*videos):
    peer = python_with("torch", "torch==2.14.1", "torchvision==0.29.1", "torchcodec")
    with tempfile.TemporaryDirectory() as scratch:
        videos = list(map(Path, videos)) or [SHARED / "data/video" / name for name in REAL]
        recoded, frames = write_copies(videos[0], Path(scratch))
        jobs = dict.fromkeys([recoded, *videos], "torchcodec") | {frames: "dataloader"}
        commands = {}
        for path, name in jobs.items():
            commands[path.name, "ours"] = [sys.executable, __file__, "--run", "ours", path]
            commands[path.name, "peer"] = [peer, __file__, "--run", name, path]
        ms = {key: figures["cpu_ms"] for key, figures in interleave(commands, 3).items()}
    print(f"{machine()}; medians of 3; CPU ms per clip")
    pairs = [(path.name, name, ms[path.name, "ours"], ms[path.name, "peer"]) for path, name in jobs.items()]
    show_table(["Data", "Peer", "stoker", "peer", "peer / stoker"], [[*row, row[3] / row[2]] for row in pairs])


def write_copies(video, folder):
    """The video at 456x256, as H.264 with a key frame every 60, and as JPEG files."""
    import av

    recoded, frames = folder / "456x256-gop60.mp4", folder / "456x256-jpeg"
    frames.mkdir()
    with av.open(str(video)) as source, av.open(str(recoded), "w") as copy:
        stream = copy.add_stream("libx264", 30, width=456, height=256, gop_size=60)
        for number, frame in enumerate(source.decode(video=0)):
            image = frame.to_image(width=456, height=256)
            image.save(frames / f"{number:05}.jpg", quality=90)
            copy.mux(stream.encode(av.VideoFrame.from_image(image)))
        copy.mux(stream.encode())
    return recoded, frames


def ours(path):
    import stoker

    source = stoker.open(path, format="frames" if Path(path).is_dir() else None)
    clips, recipe = stoker.Clips(source, LENGTH, count=CLIPS), [stoker.ops.RandomCrop(SIDE)]
    loader = stoker.Loader(clips, recipe, batch_size=BATCH, threads=2, layout="NTHWC")
    return lambda: (batch["image"] for batch in loader)


def corner(height, width):
    return random.randint(0, height - SIDE), random.randint(0, width - SIDE)


def torchcodec(path):
    """In the calling thread, so that it pays for no transfer. Its approximate seek is its faster one."""
    import numpy as np
    from torchcodec.decoders import VideoDecoder

    facts = VideoDecoder(path).metadata

    def clip():
        start, (y, x) = random.randint(0, facts.num_frames - LENGTH), corner(facts.height, facts.width)
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1, dimension_order="NHWC")
        frames = decoder.get_frames_in_range(start, start + LENGTH).data.numpy()
        return [np.ascontiguousarray(frames[:, y : y + SIDE, x : x + SIDE])]

    return lambda: (clip() for _ in range(CLIPS))


def dataloader(path):
    import numpy as np
    import torch
    from PIL import Image

    files = sorted(Path(path).iterdir())

    class Frames(torch.utils.data.Dataset):
        def __len__(self):
            return CLIPS

        def __getitem__(self, _):
            start = random.randint(0, len(files) - LENGTH)
            images = [Image.open(file).convert("RGB") for file in files[start : start + LENGTH]]
            y, x = corner(images[0].height, images[0].width)
            return np.stack([image.crop((x, y, x + SIDE, y + SIDE)) for image in images])

    loader = torch.utils.data.DataLoader(Frames(), BATCH, num_workers=2, persistent_workers=True)
    return lambda: iter(loader)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        random.seed(0)
        if sys.argv[2] != "ours":
            import torch

            torch.set_num_threads(1)
        measure(lambda: globals()[sys.argv[2]](sys.argv[3]), epochs=4)
    else:
        main(*sys.argv[1:])
