"""Trains a small network to at least 95% accuracy: train_and_resume.py FOLDER.

Kill it whenever you like and start it again. It ends with the same weights, bit for bit, as a run that was left alone.
"""

import hashlib
import sys
from pathlib import Path

import torch
from shapes import write_shapes
from torch import nn

import stoker
from stoker import ops

EPOCHS = 8

folder = Path(sys.argv[1])
checkpoint = folder / "checkpoint.pt"
if not checkpoint.exists():
    write_shapes(folder / "data", 1200, (64, 64))

train, held_out = stoker.split(stoker.open(folder / "data"), [1000, 200])
normalize = ops.Normalize(0.4, 0.25)
recipe = [ops.RandomResizedCrop(32, scale=(0.6, 1)), ops.RandomHorizontalFlip(), ops.ColorJitter(0.3, 0.3), normalize]
loader = stoker.Loader(train, recipe, batch_size=32, shuffle=True, output="torch")

torch.set_num_threads(1)
torch.manual_seed(0)
layers = [
    nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU())
    for before, after in ((3, 16), (16, 32), (32, 64))
]
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, len(train.classes)))
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

kept = {"model": model, "optimizer": optimizer, "loader": loader}
if checkpoint.exists():
    for name, state in torch.load(checkpoint).items():
        kept[name].load_state_dict(state)
    print("resuming in epoch {epoch}, after {position} samples".format(**loader.state_dict()))

for epoch in range(loader.epoch, EPOCHS):
    for step, batch in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            # Renamed into place, so that a kill during the write leaves the last checkpoint whole.
            torch.save({name: part.state_dict() for name, part in kept.items()}, folder / "draft.pt")
            (folder / "draft.pt").replace(checkpoint)
            print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)

model.eval()
batch = stoker.Loader(held_out, [ops.Resize(32), normalize], batch_size=len(held_out), output="torch").peek()
print(f"accuracy {(model(batch['image']).argmax(1) == batch['label']).float().mean():.3f}")
print("weights", hashlib.sha256(b"".join(part.numpy().tobytes() for part in model.state_dict().values())).hexdigest())
