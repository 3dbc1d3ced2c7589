"""The jobs of records.py, each in its own process: record_contenders.py JOB PATH. Caffe's Python is 3.6."""

import importlib
import os
import sys

from harness import BATCH, MEAN, SIDE, STD, measure


def source(path):
    import stoker
    from stoker import ops

    recipe = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip(), ops.Normalize(MEAN, STD)]
    loader = stoker.Loader(stoker.open(path), recipe, batch_size=BATCH, shuffle=True, threads=2)
    return lambda: (batch["image"] for batch in loader)


def mxnet(path, module):
    arguments = {"path_imgrec": path, "path_imgidx": path[:-3] + "idx", "data_shape": (3, SIDE, SIDE)}
    arguments.update(batch_size=BATCH, preprocess_threads=2, verbose=False, shuffle=True, rand_mirror=True)
    arguments.update(random_resized_crop=True, min_random_area=0.08, min_aspect_ratio=3 / 4, max_aspect_ratio=4 / 3)
    for i, letter in enumerate("rgb"):
        arguments.update({"mean_" + letter: 255 * MEAN[i], "std_" + letter: 255 * STD[i]})
    iterator = importlib.import_module(module).io.ImageRecordIter(**arguments)

    def epoch():
        for batch in iterator:
            batch.data[0].wait_to_read()
            yield batch.data[0]
        iterator.reset()

    return epoch


def caffe(path, module):
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    caffe = importlib.import_module(module)
    net = caffe.Net(path, caffe.TRAIN)
    return lambda: (net.forward()["data"] for _ in range(64))


if __name__ == "__main__":
    job, path = sys.argv[1:]
    module = job.replace("our_", "stoker.compat.")
    measure(lambda: source(path) if job == "source" else (caffe if "caffe" in job else mxnet)(path, module), epochs=3)
