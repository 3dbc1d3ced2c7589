import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from stoker import _native

# Libraries that the tests start must not look for accelerators, updates or cloud credentials.
os.environ.update(JAX_PLATFORMS="cpu", AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(HF_HUB_OFFLINE="1", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
# Tests run on every core, where torch's threads would spin waiting for each other.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Every test has an empty cache of its own, and is no rank of anything."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("STOKER_CACHE", str(folder))
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "PMI_")) or name.endswith(("RANK", "WORLD_SIZE", "CACHE_SIZE")):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture(params=_native.instruction_sets())
def kernels(request):
    """Runs a test on every set of kernels that the CPU has."""
    best = _native.instruction_set()
    _native.use_instruction_set(request.param)
    yield
    _native.use_instruction_set(best)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the folder ../shared")
    return SHARED


@pytest.fixture(scope="session")
def imagenet(shared):
    return sorted((shared / "data/imagenet").glob("*.JPEG"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of eight JPEGs, of several sizes and samplings, each large enough for the seek cache."""
    from pictures import jpeg

    root = tmp_path_factory.mktemp("photos")
    for i in range(24):
        (root / "abc"[i % 3]).mkdir(exist_ok=True)
        content = jpeg(200 + 7 * i, 260 - 4 * i, seed=i, subsampling=i % 3, quality=95)
        (root / "abc"[i % 3] / f"{i:02}.jpg").write_bytes(content)
    return root


@pytest.fixture(scope="session")
def pairs(photos):
    """The photos' bytes and labels, in the folder's order."""
    return [(path.read_bytes(), "abc".index(path.parent.name)) for path in sorted(photos.rglob("*.jpg"))]


@pytest.fixture(scope="session")
def opencl():
    """A command queue."""
    import pyopencl as cl

    try:
        return cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
    except cl.Error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs an OpenCL device, such as PoCL's")
