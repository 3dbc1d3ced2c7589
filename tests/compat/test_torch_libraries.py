"""The drop-in under the libraries that build or rebuild loaders, and `python -m stoker.compat.torch`."""

import json
import sys

import pytest
import torch
from drop_in_data import TRAIN, Files, Stream, assert_as_torch, described, seed_all
from pictures import output_of
from torch.utils import data
from torchvision.datasets import ImageFolder

from stoker.compat.torch import DataLoader

pytestmark = pytest.mark.slow
ALL_FAST = "(100%) took the fast path"


@pytest.mark.parametrize("prefetcher", [False, True])
def test_timms_create_loader(prefetcher, photos, monkeypatch):
    import timm.data

    def build(kind):
        monkeypatch.setattr(data, "DataLoader", kind)
        options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25}
        options |= {"use_prefetcher": prefetcher, "device": torch.device("cpu"), "num_workers": 2}
        return timm.data.create_loader(timm.data.ImageDataset(str(photos)), (3, 64, 64), 8, True, **options)

    loader = assert_as_torch(build)
    explained = (loader.loader if prefetcher else loader).explain()
    assert ALL_FAST in explained
    assert "48 tensors were made in one pass" in explained


@pytest.mark.parametrize("workers", [0, 2])
def test_a_hub_dataset_with_a_transform(workers, pairs):
    import datasets

    def transform(rows):
        return {"pixel_values": [TRAIN(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}

    contents, labels = zip(*pairs, strict=True)
    table = datasets.Dataset.from_dict({"image": [{"bytes": one, "path": None} for one in contents], "label": labels})
    dataset = table.cast_column("image", datasets.Image()).with_transform(transform)
    explained = assert_as_torch(lambda kind: kind(dataset, 8, True, num_workers=workers)).explain()
    assert ALL_FAST in explained
    assert "48 of them straight in the batch" in explained


@pytest.mark.parametrize("iterable", [False, True])
def test_accelerate_keeps_the_drop_in_and_makes_no_other_loader_one(iterable, photos):
    from accelerate import data_loader

    def build(kind):
        paths = sorted(photos.rglob("*.jpg"))
        loader = kind(Stream(paths) if iterable else Files(paths), 4, not iterable, num_workers=2)
        return data_loader.prepare_data_loader(loader, num_processes=2, process_index=1)

    prepared = assert_as_torch(build)
    assert ALL_FAST in prepared.explain()
    assert isinstance(data_loader.skip_first_batches(prepared, 1), DataLoader)
    assert not isinstance(build(data.DataLoader), DataLoader)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_hook", [False, True])
def test_lightning_rebuilds_it_and_seeds_its_workers(in_hook, photos, monkeypatch):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.seen = kind, []

        def predict_dataloader(self):
            return self.kind(ImageFolder(photos, TRAIN), batch_size=8, num_workers=2)

        def predict_step(self, batch):
            self.seen.append(described(batch))

    def run(kind):
        for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
            monkeypatch.setenv(name, "0")  # so that they are put back
        lightning.seed_everything(5, workers=True)
        model, given = Model(kind), None if in_hook else Model(kind).predict_dataloader()
        trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
        trainer.predict(model, given)  # which always rebuilds the loader, round a batch sampler of its own
        assert trainer.predict_dataloaders is not given
        return model.seen, trainer.predict_dataloaders

    (ours, rebuilt), (theirs, _) = run(DataLoader), run(data.DataLoader)
    assert ours == theirs
    assert rebuilt.explain().startswith("24 of 24 images")


@pytest.mark.filterwarnings("ignore")
def test_the_trainer_ends_with_the_same_weights(photos, tmp_path, monkeypatch):
    import transformers.trainer

    class Model(torch.nn.Linear):
        def forward(self, image, labels):
            return {"loss": torch.nn.functional.cross_entropy(super().forward(image.flatten(1)), labels)}

    class Named(ImageFolder):
        def __getitem__(self, index):
            return dict(zip(("image", "labels"), super().__getitem__(index), strict=True))

    def run(kind):
        monkeypatch.setattr(transformers.trainer, "DataLoader", kind)
        seed_all()
        options = {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
        arguments = transformers.TrainingArguments(tmp_path, num_train_epochs=2, dataloader_num_workers=2, **options)
        trainer = transformers.Trainer(model := Model(3 * 64 * 64, 3), arguments, train_dataset=Named(photos, TRAIN))
        trainer.train()
        return described(model.weight.detach()), trainer.callback_handler.train_dataloader

    (ours, loader), (theirs, _) = run(DataLoader), run(data.DataLoader)
    assert ours == theirs
    assert loader.explain().startswith("48 of 48 images")


SCRIPT = """
import json, os, sys
import numpy as np, torch
from PIL import Image
from torch.utils.data import DataLoader
from neighbour import SIDE

class Photos:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.array(Image.open(sys.argv[1]).crop((index, 0, 99, 99)).resize((SIDE, SIDE)))

if __name__ == "__main__":
    loader = DataLoader(Photos(), 2, num_workers=1, multiprocessing_context=sys.argv[2])
    report = [sys.argv[3:], sum(int(batch.sum()) for batch in loader), loader.explain().split()[0]]
    with open(f"rank{os.environ.get('RANK', 0)}.json", "w") as file:
        json.dump(report, file)
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_launcher_runs_a_script_with_the_drop_in(ranks, photos, tmp_path):
    import numpy as np
    from PIL import Image

    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.py").write_text(SCRIPT)
    (tmp_path / "project/neighbour.py").write_text("SIDE = 20")
    photo, torchrun = photos / "a/00.jpg", []
    if ranks > 1:
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = ["project/train.py", photo, "spawn" if ranks == 1 else "fork", "--lr", "3"]
    output_of([sys.executable, *torchrun, "-m", "stoker.compat.torch", *script], cwd=tmp_path)
    total = sum(int(np.array(Image.open(photo).crop((at, 0, 99, 99)).resize((20, 20))).sum()) for at in range(4))
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("rank*.json")]
    assert reports == [[["--lr", "3"], total, "4"]] * ranks


def test_the_launcher_runs_a_module_and_names_a_missing_script(tmp_path, monkeypatch):
    from stoker.compat.torch.__main__ import main

    (tmp_path / "a_job.py").write_text(
        "import sys, torch.utils.data as data\nsys.exit(f'{__name__} {sys.argv[1:]} {data.DataLoader.__module__}')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for owner, name in ((data, "DataLoader"), (data.dataloader, "DataLoader"), (sys, "argv")):
        monkeypatch.setattr(owner, name, getattr(owner, name))  # so that they are put back
    with pytest.raises(SystemExit, match=r"__main__ \['-x'\] stoker.compat.torch"):
        main(["-m", "a_job", "-x"])
    with pytest.raises(SystemExit, match=r"There is no script nothing\.py"):
        main(["nothing.py"])
    with pytest.raises(SystemExit, match="usage"):
        main([])
