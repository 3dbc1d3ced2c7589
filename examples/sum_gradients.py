"""A master and its workers: each batch's gradient is taken where the batch was made, and the master sums them.

python sum_gradients.py [ADDRESS FOLDER] takes a cluster, and class folders that its nodes can see. Without them it
starts a cluster on this machine, and draws shapes.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from local_cluster import local_cluster
from shapes import write_shapes

import stoker
from stoker import ops


def gradient(weights, batch):
    """Of the summed loss of a softmax regression, and that loss."""
    inputs, rows = batch["image"].reshape(len(batch.index), -1), np.arange(len(batch.index))
    scores = inputs @ weights
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    loss = -np.log(chances[rows, batch["label"]]).sum()
    chances[rows, batch["label"]] -= 1
    return inputs.T @ chances, loss


def train(address, folder):
    source = stoker.open(folder)
    weights = np.zeros((3 * 16 * 16, len(source.classes)))
    with stoker.Loader(
        source, [ops.Resize((16, 16)), ops.Normalize(0.3, 0.25)], batch_size=64, cluster=address
    ) as data:
        for step in range(20):
            gradients, losses = zip(*data.map(partial(gradient, weights)), strict=True)
            weights = weights - 0.01 * sum(gradients) / len(source)
            print(f"step {step}: loss {sum(losses) / len(source):.6f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(*sys.argv[1:])
    else:
        with local_cluster() as cluster, tempfile.TemporaryDirectory() as scratch:
            train(cluster.address, write_shapes(Path(scratch), 256, (48, 48)))
