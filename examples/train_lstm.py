"""Trains a small CNN with an LSTM to tell which way a shape moves, from video files that it makes first.

A shape's path wraps round the picture, so no frame alone tells the direction: only their order does.
"""

import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

import stoker
from stoker import ops

DIRECTIONS = {"down": (0, 1), "left": (-1, 0), "right": (1, 0), "up": (0, -1)}
SIDE, FRAMES, EPOCHS = 32, 24, 30


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 64), nn.ReLU())
        self.lstm, self.head = nn.LSTM(64, 64), nn.Linear(64, len(DIRECTIONS))

    def forward(self, clips):
        features = self.cnn(clips.flatten(0, 1)).unflatten(0, clips.shape[:2])
        return self.head(self.lstm(features)[0][-1])


def main(folder):
    train, test = stoker.split(stoker.open(folder), [0.75, 0.25])
    recipe, options = (
        [ops.Resize(24), ops.Normalize(0.1, 0.3)],
        {"batch_size": 32, "layout": "TNCHW", "output": "torch"},
    )
    training = stoker.Loader(stoker.Clips(train, length=6, stride=2, count=2), recipe, shuffle=True, **options)
    testing = list(stoker.Loader(stoker.Clips(test, length=6, stride=2, sampling="even", count=3), recipe, **options))

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    @torch.no_grad()
    def accuracy(arranged):
        return torch.cat([model(arranged(b["image"])).argmax(1) == b["label"] for b in testing]).float().mean().item()

    for epoch in range(EPOCHS):
        for batch in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
        print(f"epoch {epoch}: accuracy {(forwards := accuracy(lambda clips: clips)):.3f}")
        if forwards >= 0.97:
            break
    print(f"played backwards: accuracy {accuracy(lambda clips: clips.flip(0)):.3f}")


def write_videos(folder, each=80):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:SIDE, :SIDE]
    for name, (across, down) in DIRECTIONS.items():
        (folder / name).mkdir()
        for number in range(each):
            shape = np.linalg.norm([x - 16, y - 16], random.choice([1, 2, np.inf]), axis=0) < random.uniform(5, 8)
            picture = np.roll(shape[..., None] * random.integers(128, 256, 3), random.integers(SIDE, size=2), (0, 1))
            with av.open(str(folder / name / f"{number}.mp4"), "w") as container:
                stream = container.add_stream("libx264", 25, width=SIDE, height=SIDE, gop_size=8)
                for time in range(FRAMES):
                    pixels = np.roll(picture, (2 * down * time, 2 * across * time), (0, 1)).astype(np.uint8)
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
                container.mux(stream.encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_videos(Path(scratch))
        main(scratch)
