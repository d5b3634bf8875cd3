import hashlib
import importlib.util
import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
import pytest
import torch
from tests.cuda.harness import Kernels

CSRC = Path(__file__).parents[2] / "csrc"
STANDIN = Path(__file__).parent / "standin"

# A misaligned vector access faults on a GPU, so it traps here.
FLAGS = [
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wno-unknown-pragmas"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *(f"-I{path}" for path in (STANDIN, CSRC, pybind11.get_include(), sysconfig.get_path("include"))),
]
UNITS = [
    *(
        ["-O1", f"-DVOLTERRA_DTYPE={name}", "-xc++", CSRC / "cuda/kernels.cu"]
        for name in ("bfloat16", "float16", "float32")
    ),
    ["-O0", CSRC / "cuda/bindings.cpp"],
    ["-O3", "-fno-sanitize=all", STANDIN / "machine.cpp"],
]


def build(library, folder):
    def compile_unit(number):
        subprocess.run(["g++", *FLAGS, *UNITS[number], "-c", "-o", folder / f"{number}.o"], check=True)
        return folder / f"{number}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, range(len(UNITS))))
    partial = library.with_suffix(f".{os.getpid()}")
    subprocess.run(["g++", "-shared", *objects, "-o", partial], check=True)
    partial.replace(library)


@pytest.fixture(scope="session")
def standin(pytestconfig, tmp_path_factory):
    """The extension's real sources, compiled for the CPU stand-in. The build is cached by content."""
    sources = sorted([*CSRC.glob("*.h"), *CSRC.glob("cuda/*.*"), *STANDIN.iterdir(), Path(__file__)])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    library = pytestconfig.cache.mkdir("standin") / f"{digest}-{sysconfig.get_config_var('SOABI')}.so"
    if not library.exists():
        build(library, tmp_path_factory.mktemp("standin"))
    spec = importlib.util.spec_from_file_location("standin._cuda", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(
    params=[
        "standin-mma",
        "standin-wgmma",
        pytest.param("gpu-mma", marks=pytest.mark.gpu),
        pytest.param("gpu-wgmma", marks=pytest.mark.gpu),
    ],
    scope="session",
)
def kernels(request):
    machine, path = request.param.split("-")
    if machine == "standin":
        return Kernels(request.getfixturevalue("standin"), "cpu", path == "wgmma")
    if path == "wgmma" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("wgmma needs a Hopper GPU")
    return Kernels(importlib.import_module("volterra._cuda"), "cuda", path == "wgmma")
