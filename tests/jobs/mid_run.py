"""The workflow whose snapshot is in contract/released/1.pickles.tar.xz. It is never to be changed."""

import itertools
import os
import zlib

import stoker
from stoker import ops
from stoker.workflow import Workflow

HERE = "/proc/self/cwd/"  # so that the snapshot names no machine's folder


class MidRun(Workflow):
    def initialize(self):
        self.loader, self.last, self.seen = None, None, []
        self.keep(loader=self.loader, last=self.last, seen=self.seen)

    def new_loader(self):
        source = stoker.concat(stoker.subset(stoker.open(HERE + "photos"), 7), stoker.open(HERE + "shard-0.tar"))
        recipe = [
            ops.RandomResizedCrop(16),
            ops.RandomApply([ops.ColorJitter(0.4, 0.4)]),
            ops.Normalize(0.5, 0.25),
            ops.RandomErasing(),
        ]
        return stoker.Loader(source, recipe, batch_size=4, shuffle=stoker.BlockShuffle(2, 2), threads=2, endless=True)

    def run(self):
        self.loader = self.loader or self.new_loader()  # made in mid-run, so it is pickled whole
        for batch in itertools.islice(self.loader, 10 - len(self.seen)):
            before = self.last and [geometry.source_size for geometry in self.last.geometry]
            self.seen.append([batch.index.tolist(), zlib.crc32(batch["image"].tobytes()), before])
            self.last = batch
            if len(self.seen) == int(os.environ.get("STOP", 0)):
                self.launcher.stop()
            self.snapshot()
        return {"seen": self.seen}
