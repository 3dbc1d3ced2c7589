"""Measures stoker beside mlx-data, DALI and torch's DataLoader, in interleaved runs. The peers install themselves."""

import argparse
import io
import sys
import tempfile
from pathlib import Path

from harness import BATCH, SHARED, interleave, jpegs_in, machine, python_with, show_table, write_distinct
from PIL import Image

CONTENDERS = Path(__file__).with_name("contenders.py")
TORCH = ("torch==2.14.1", "torchvision==0.29.1", "torchcodec")
PEERS = {
    "mlx-data": ("mlxdata", "mlx-data", "numpy"),
    "DALI": ("dali", "nvidia-dali-cuda130", "numpy"),
    "torch, tuned": ("torch", *TORCH),
    "torch, Pillow": ("torch", *TORCH),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default=SHARED / "data/imagenet", help="a folder of JPEG files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, default=32, help="in an epoch")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    count, peers = arguments.batches * BATCH, arguments.peers
    originals = [path.read_bytes() for path in jpegs_in(arguments.data)[:count]]
    pythons = {"stoker": sys.executable} | {name: python_with(*PEERS[name]) for name in peers}

    with tempfile.TemporaryDirectory() as scratch:
        plain = write_distinct(originals, Path(scratch, "plain"), count)
        halved = write_distinct([saved_again(content) for content in originals], Path(scratch, "420"), count)
        tiny = write_distinct([saved_again(content, 16) for content in originals], Path(scratch, "tiny"), count)
        jobs = {"train": ("train", plain), "eval": ("eval", plain), "train-420": ("train", halved)}
        commands = {
            (name, job): [python, CONTENDERS, name, *jobs[job], 2] for job in jobs for name, python in pythons.items()
        }
        commands["stoker", "one thread"] = [sys.executable, CONTENDERS, "stoker", "train", plain, 1]
        commands["stoker", "tiny"] = [sys.executable, CONTENDERS, "stoker", "tiny", tiny, 1]
        results = interleave(commands, arguments.rounds)

    print(f"{machine()}; {count:,} files from {len(originals):,}; medians of {arguments.rounds}; CPU ms per image")
    columns = [("train", "cpu_ms"), ("train", "first_epoch_cpu_ms"), ("eval", "cpu_ms"), ("train-420", "cpu_ms")]
    extras = [("train", "peak_mb"), ("train", "first_batch_s")]
    rows = [[name, *(results[name, job][key] for job, key in columns + extras)] for name in pythons]
    # A peer has no cache to fill, so its best epoch stands against stoker's first.
    lead = [min(results[name, job]["cpu_ms"] for name in peers) / results["stoker", job][key] for job, key in columns]
    rows.append(["fastest peer / stoker", *(f"{ratio:.2f}x" for ratio in lead), "", ""])
    show_table(["Loader", "train", "train, first epoch", "eval", "train-420", "peak MB", "first batch, s"], rows)
    one, two, overhead = (results["stoker", job]["images_per_s"] for job in ("one thread", "train", "tiny"))
    print(f"\ntrain: {two:,.0f} images/s on two threads, {two / one:.2f} times the rate on one")
    print(f"16x16 JPEGs to 8x8 on one thread: {overhead:,.0f} images/s")


def saved_again(content, side=None):
    image, saved = Image.open(io.BytesIO(content)).convert("RGB"), io.BytesIO()
    (image.resize((side, side)) if side else image).save(saved, "JPEG", quality=90, subsampling="4:2:0")
    return saved.getvalue()


if __name__ == "__main__":
    main()
