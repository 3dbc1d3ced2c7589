"""The workflow that wrote contract/released/1.snapshot, with STOP=5 and `-r 3`. It is never to be changed."""

import os
import random

import numpy as np

import stoker
from stoker import ops
from stoker.workflow import Workflow


class Released(Workflow):
    def initialize(self):
        self.loader, self.late = self.new_loader(), None
        self.array, self.seen, self.last = stoker.Array(np.zeros(2)).initialize("numpy"), [], None
        self.keep(loader=self.loader, late=self.late, array=self.array, seen=self.seen, last=self.last)

    def new_loader(self):
        source = [(np.arange(i, i + 48, dtype=np.uint8).reshape(4, 4, 3), i) for i in range(6)]
        return stoker.Loader(source, [ops.RandomCrop(2)], batch_size=2, shuffle=True, threads=0)

    def run(self):
        self.late = self.late or self.new_loader()  # so it is pickled whole
        for _ in range(self.loader.epoch, 3):
            for batch in self.loader:
                before = self.last and int(self.last["image"].sum())
                self.last = batch
                self.seen += [batch["label"].tolist(), next(iter(self.late))["label"].tolist(), before]
                with self.array.map_write() as values:
                    values += [random.random(), np.random.rand()]  # noqa: NPY002
                self.log(step=len(self.seen))
                if len(self.seen) == 3 * int(os.environ.get("STOP", 0)):
                    self.launcher.stop()
                self.snapshot()
        return {"seen": self.seen, "array": self.array}
