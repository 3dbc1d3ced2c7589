"""Measures what the headline hides, beside the peers that can do each job. The peers install themselves."""

import io
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import PEERS, python_for
from harness import interleave, jpegs_in, machine, options, show_table, write_distinct
from PIL import Image, ImageOps

HERE = Path(__file__).parent
LEAN = ("mlx-data", "DALI")  # 64 of torch's worker processes would not fit a small machine
QUICK = (*LEAN, "torch, tuned")

# A case's data, workload, threads and peers.
CASES = {
    "cold page cache": ("plain", "cold", 2, QUICK),
    "12 megapixels": ("large", "train", 2, QUICK),
    "12 megapixels, draft": ("large", "draft", 2, ["torch, Pillow"]),
    "progressive JPEG": ("progressive", "train", 2, QUICK),
    "PNG": ("png", "train", 2, QUICK),
    "32x32 in memory": ("cifar.npy", "cifar", 2, [*LEAN, "torch, Pillow"]),
    "112x112 in RecordIO": ("faces.rec", "faces", 2, ["DALI"]),
    "16 threads": ("plain", "train", 16, LEAN),
    "64 threads": ("plain", "train", 64, LEAN),
}


def main():
    parser = options(__doc__, CASES, rounds=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    peers = {case: [name for name in CASES[case][3] if name in arguments.peers] for case in arguments.cases}
    for case in arguments.cases:
        if not peers[case]:
            parser.error(f'"{case}" needs one of these peers: {"; ".join(CASES[case][3])}. Add one, or use --cases.')
    files, commands = jpegs_in(arguments.data)[:200], {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            data, workload, threads, _ = CASES[case]
            if not (path := Path(scratch, data)).exists():
                write(files, path)
            script = HERE / ("small_contenders.py" if path.suffix else "contenders.py")
            for name in ("stoker", *peers[case]):
                commands[case, name] = [python_for(name), script, name, workload, path, threads]
        results = interleave(commands, arguments.rounds)

    rows = []
    for case in arguments.cases:
        peer = min(peers[case], key=lambda name: results[case, name]["cpu_ms"])
        ours, theirs = results[case, "stoker"], results[case, peer]
        rate = max(results[case, name]["images_per_s"] for name in peers[case])
        leads = f"{theirs['cpu_ms'] / ours['cpu_ms']:.2f}x", f"{ours['images_per_s'] / rate:.2f}x"
        rows.append([case, ours["cpu_ms"], ours["first_epoch_cpu_ms"], theirs["cpu_ms"], peer, *leads])
    print(f"{machine()}; medians of {arguments.rounds}; CPU ms per image")
    show_table(["Case", "stoker", "first epoch", "best peer", "", "lead in CPU time", "lead in images/s"], rows)


def write(files, path):
    pictures = [Image.open(file).convert("RGB") for file in files]
    if path.name == "plain":
        write_distinct([file.read_bytes() for file in files], path, 2048)
    elif path.name == "large":
        write_distinct([saved(mosaic(pictures[i:] + pictures[:i]), quality=90) for i in range(0, 128, 8)], path, 128)
    elif path.name == "progressive":
        write_distinct([saved(picture, quality=90, progressive=True) for picture in pictures], path, 1024)
    elif path.name == "png":
        write_distinct([saved(picture, "PNG") for picture in pictures], path, 512, "png")
    elif path.name == "cifar.npy":
        np.save(path, np.resize([ImageOps.fit(picture, (32, 32)) for picture in pictures], (25_600, 32, 32, 3)))
    else:
        faces = [saved(ImageOps.fit(picture, (112, 112)), quality=95) for picture in pictures]
        folder = write_distinct(faces, path.with_suffix("") / "class", 10_240).parent
        subprocess.run([sys.executable, "-m", "stoker", "convert", folder, path], check=True, stdout=sys.stderr)


def mosaic(pictures):
    """Real pictures side by side. Enlarging one would give a file with far too little detail."""
    whole = Image.new("RGB", (4000, 3000))
    for picture, corner in zip(itertools.cycle(pictures), itertools.product(range(0, 4000, 500), range(0, 3000, 375))):
        whole.paste(ImageOps.fit(picture, (500, 375)), corner)
    return whole


def saved(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


if __name__ == "__main__":
    main()
