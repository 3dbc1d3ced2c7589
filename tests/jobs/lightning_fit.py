"""Fits for three epochs of four steps, and again from checkpoints in mid-epoch, at a last step and after an epoch."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stoker
from stoker import ops

source, folder, ranks = stoker.open(sys.argv[1]), Path(sys.argv[2]), int(os.environ.get("WORLD_SIZE", "1"))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.steps = torch.nn.Linear(192, 3), []

    def training_step(self, batch):
        self.steps.append(batch.index.tolist())
        return self.validation_step(batch)

    def validation_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.layer(batch["image"].flatten(1)), batch["label"])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


def fit(checkpoint=None, callbacks=()):
    recipe = [ops.RandomResizedCrop(8), ops.Normalize(0.5, 0.25)]
    options = {"batch_size": 6 // ranks, "shard": "auto", "output": "torch"}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        max_epochs=3,
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        **quiet,
    )
    loaders = stoker.Loader(source, recipe, shuffle=True, **options), stoker.Loader(source, recipe, **options)
    trainer.fit(model := Model(), *loaders, ckpt_path=checkpoint)
    return {"steps": model.steps, "weights": model.layer.weight.tolist()}


savers = [
    ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1),
    ModelCheckpoint(folder, "after-{step}", save_top_k=-1, every_n_epochs=1),
]
report = {"unbroken": fit(callbacks=savers)}
for name in ("step=1", "step=4", "step=6", "after-step=4", "after-step=8"):
    report[name] = int(name[-1]), fit(folder / f"{name}.ckpt")
(folder / f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(report))
