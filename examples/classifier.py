"""A workflow that trains a small classifier: stoker run classifier.py [CONFIG] [key=value ...]."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import torch
from shapes import write_shapes
from torch import nn

import stoker
from stoker import ops
from stoker.workflow import Range, Workflow


class Net(nn.Sequential):
    @dataclass
    class Config:
        width: Annotated[int, Range(8, 32)] = 16  # channels of the first layer
        dropout: float = 0.1
        activation: Literal["ReLU", "GELU"] = "ReLU"

    def __init__(self, config, classes):
        sides = [3, config.width, 2 * config.width, 4 * config.width]
        blocks = [
            (nn.Conv2d(sides[i], sides[i + 1], 3, 2, 1), nn.BatchNorm2d(sides[i + 1]), getattr(nn, config.activation)())
            for i in range(3)
        ]
        head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Dropout(config.dropout), nn.Linear(sides[-1], classes)
        super().__init__(*(layer for block in blocks for layer in block), *head)


class Classifier(Workflow):
    """Tells the images in class folders apart. Its fitness is the accuracy on a fifth that is held out."""

    @dataclass
    class Config:
        data: Path | None = None  # anything that stoker.open takes; by default, drawn shapes
        epochs: int = 6
        batch_size: int = 32
        lr: Annotated[float, Range(1e-4, 0.1, log=True)] = 0.005
        net: Net.Config = field(default_factory=Net.Config)

    def initialize(self):
        config = self.config
        self.scratch = tempfile.TemporaryDirectory()
        source = stoker.open(config.data or write_shapes(Path(self.scratch.name), 640, (48, 48)))
        train, held_out = stoker.split(source, [0.8, 0.2])
        options = {"batch_size": config.batch_size, "output": "torch", "fields": ("image", "label")}
        augment = [ops.RandomResizedCrop(32, scale=(0.7, 1)), ops.RandomHorizontalFlip(), ops.Normalize(0.3, 0.25)]
        self.train = stoker.Loader(self.share(train), augment, shuffle=True, **options)
        self.held_out = stoker.Loader(held_out, [ops.Resize((32, 32)), ops.Normalize(0.3, 0.25)], **options)

        torch.set_num_threads(1)
        self.net = Net(config.net, len(source.classes))
        self.optimizer = torch.optim.Adam(self.net.parameters(), config.lr)
        self.keep(train=self.train, net=self.net, optimizer=self.optimizer)

    def run(self):
        for epoch in range(self.train.epoch, self.config.epochs):
            self.net.train()
            for images, labels in self.train:
                loss = nn.functional.cross_entropy(self.net(images), labels)
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
                self.log(loss=loss)
                self.logger.debug("loss %.3f", loss.item())
                self.snapshot()
            accuracy = self.predict()["accuracy"]
            self.log(accuracy=accuracy)
            self.logger.info("epoch %d: accuracy %.3f", epoch, accuracy)
        return {"fitness": self.predict()["accuracy"]}

    @torch.no_grad()
    def predict(self):
        self.net.eval()
        pairs = [(self.net(images).softmax(1), labels) for images, labels in self.held_out]
        chances, labels = map(torch.cat, zip(*pairs, strict=True))
        return {"accuracy": (chances.argmax(1) == labels).float().mean().item(), "chances": chances}
