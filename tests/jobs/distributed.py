"""Under torchrun: trains whole, and again with a stop in mid-epoch; then evaluates."""

import json
import sys

import torch
import torch.distributed as dist

import stoker
from stoker import ops

source, checkpoint = stoker.open(sys.argv[1]), f"{sys.argv[2]}/checkpoint.pt"
recipe = [ops.RandomResizedCrop(8), ops.Normalize(0.5, 0.25)]


def train(stop=None, resume=False):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(192, 3))
    loader = stoker.Loader(source, recipe, batch_size=5, shuffle=True, shard="auto", output="torch")
    if resume:
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, batch in enumerate(batch for _ in range(loader.epoch, 3) for batch in loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"].flatten(1)), batch["label"]).backward()
        optimizer.step()
        if step == stop:
            if dist.get_rank() == 0:
                torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
            dist.barrier()
            break
    return model.module.weight.tolist()


validation = stoker.Loader(stoker.subset(source, range(23)), recipe, batch_size=4, shard="auto", output="torch")
dist.init_process_group("gloo")
result = {"unbroken": train(), "untrained": train(stop=4), "resumed": train(resume=True), "evaluated": []}
for batch in validation:
    parts = [torch.empty_like(batch.index) for _ in range(2)]
    dist.all_gather(parts, batch.index.where(batch.valid, -1))
    result["evaluated"] += [index for index in torch.cat(parts).tolist() if index >= 0]
if dist.get_rank() == 0:
    print(json.dumps(result))
dist.destroy_process_group()
