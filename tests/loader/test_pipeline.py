"""The batch's way: sources of the user's that answer in bulk, the budget of bytes, and slow storage."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from pictures import TRAIN, encode, epochs, jpeg, numbered, output_of, picture, python

import stoker
from stoker import ops


class Bulk:
    def __init__(self, pairs, thread_safe=True):
        self.images, self.labels, self.thread_safe = (
            [image for image, _ in pairs],
            np.array([n for _, n in pairs]),
            thread_safe,
        )

    def __len__(self):
        return len(self.images)

    def locate(self, request):
        if any(self.images[index] is None for index in request.indices):
            raise KeyError("gone")
        return stoker.Records(
            [self.images[index] for index in request.indices], {"label": self.labels[request.indices]}
        )


@pytest.mark.parametrize("thread_safe", [True, False])
def test_a_batch_source_gives_what_its_items_would(pairs, photos, thread_safe):
    mixed = [*pairs[:6], (photos / "a/00.jpg", 1), (picture(50, 40), 2), (np.array(picture(30, 40)), 0)]
    options = {"batch_size": 4, "shuffle": True}
    loader = stoker.Loader(stoker.subset(Bulk(mixed, thread_safe), range(9)), TRAIN, **options)
    assert epochs(loader, 2) == epochs(stoker.Loader(mixed, TRAIN, **options), 2)
    assert ("worker processes" in loader.explain()) != thread_safe


def test_a_batch_source_that_raises_has_only_those_rows_bad(pairs):
    source = Bulk([*pairs[:2], (None, 0), pairs[3]])
    [batch] = loader = stoker.Loader(source, TRAIN, batch_size=4, on_error="mask")
    assert batch.valid.tolist() == [True, True, False, True]
    assert [(error.index, type(error.cause)) for error in loader.errors] == [(2, KeyError)]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([b""], "must return stoker.Records"),
        (stoker.Records([]), "'images'"),
        (stoker.Records([None], {"y": []}), "'y'"),
    ],
)
def test_a_wrong_answer_of_a_batch_source_is_named(answer, message):
    source = type("Own", (Bulk,), {"locate": lambda self, request: answer})(numbered(1))
    with pytest.raises(stoker.ConfigError, match=rf"Own\.locate.*{message}"):
        stoker.Loader(source).peek()


@pytest.mark.parametrize("threads", [0, 2])
def test_a_batch_above_the_budget_is_read_in_parts(photos, tmp_path, monkeypatch, threads):
    for number, path in enumerate(sorted(photos.rglob("*.jpg"))):
        content = (
            encode(picture(30, 30), "PNG") if number % 7 == 3 else path.read_bytes()[: 900 if number == 9 else None]
        )
        (tmp_path / f"{number:02}.jpg").write_bytes(content)

    def run():
        with pytest.warns(UserWarning, match="replaced"):
            return epochs(
                stoker.Loader(stoker.open(tmp_path), TRAIN, batch_size=24, threads=threads, on_error="replace"), 1
            )

    whole = run()
    monkeypatch.setattr("stoker.storage.reader.READ_BUDGET", 1)
    assert run() == whole


def test_a_batch_of_a_thousand_is_its_rows_end_to_end():
    source = stoker.open(np.random.default_rng(0).integers(0, 256, (1100, 6, 6, 3), np.uint8), labels=range(1100))
    recipe = [ops.RandomCrop(5, 1), ops.RandomHorizontalFlip()]
    [large], small = (list(stoker.Loader(source, recipe, batch_size=size, shuffle=True)) for size in (1100, 100))
    for name in ("image", "label"):
        np.testing.assert_array_equal(large[name], np.concatenate([batch[name] for batch in small]))
    assert large.geometry == [geometry for batch in small for geometry in batch.geometry]


def test_python_is_not_called_for_each_image(tmp_path):
    for number in range(400):
        (tmp_path / f"{number}.jpg").write_bytes(jpeg(16, 16))
    calls, loader = [], stoker.Loader(stoker.open(tmp_path), [*TRAIN, ops.RandAugment()], batch_size=400, threads=0)
    list(loader)
    sys.setprofile(lambda frame, event, argument: event in ("call", "c_call") and calls.append(event))
    try:
        list(loader)
    finally:
        sys.setprofile(None)
    assert 0 < len(calls) < 4 * 400


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
def test_reads_that_wait_run_many_at_once_beside_one_decoding_thread(photos, tmp_path):
    (tmp_path / "slow.cpp").write_text("""
        #include <atomic>
        #include <cstring>
        #include <sys/syscall.h>
        #include <unistd.h>
        static std::atomic<int> now, most;
        extern "C" int most_at_once() { return most; }
        extern "C" int open(const char* path, int flags, int mode) {
          if (strstr(path, ".jpg")) { if (int count = ++now; count > most) most = count; usleep(20000); --now; }
          return syscall(SYS_openat, -100, path, flags, mode);
        }
    """)
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", "slow.cpp", "-o", "slow.so"], cwd=tmp_path, check=True)
    code = """
        import ctypes, sys, stoker
        recipe = [stoker.ops.Resize((8, 8))]
        loader = stoker.Loader(stoker.open(sys.argv[1]), recipe, batch_size=2, threads=1, endless=True)
        for _ in zip(range(40), loader):
            pass
        print(ctypes.CDLL(None).most_at_once())
    """
    command = ["env", f"LD_PRELOAD={tmp_path}/slow.so", *python(code, photos)]
    assert int(output_of(command)) > 6  # more than the batches within prefetch hold


def test_a_system_with_no_thread_to_spare_is_named(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(stoker.StokerError, match="no more threads"):
        list(stoker.Loader(numbered(2), threads=2))
