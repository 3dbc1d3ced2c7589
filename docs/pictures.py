"""Draws the README's pictures: the chart from the first table of speed.md, and a preview of generated images."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from PIL import Image

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent / "examples"))

from shapes import write_shapes  # noqa: E402


def chart():
    section = (DOCS / "speed.md").read_text().split("\n## ")[1]
    rows = re.findall(r"^\| \**([^|*]+)\** \| \**(\d+\.\d+)\** \|", section, re.MULTILINE)
    names, rates = [name.replace(", with", ",\nwith") for name, _ in rows], [1000 / float(ms) for _, ms in rows]
    figure = Figure((5.6, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, rates, color=["#d9480f", *["#adb5bd"] * (len(rows) - 1)]), fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    figure.suptitle("ImageNet training images per CPU second")
    with mpl.rc_context({"svg.hashsalt": "stoker", "svg.fonttype": "none"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def preview():
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = write_shapes(Path(scratch), 64, (500, 375)), DOCS / "preview.png"
        arguments = ["preview", folder, "--recipe", "full", "--count", "8", "--size", "128", "-o", file]
        subprocess.run([sys.executable, "-m", "stoker", *arguments], check=True)
    Image.open(file).quantize(256).save(file, optimize=True)


if __name__ == "__main__":
    chart(), preview()
