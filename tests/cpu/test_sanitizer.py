"""Rebuilds the extension with AddressSanitizer, and runs the kernels' tests on it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "csrc" / "cpu"
COMPILER = ["g++", "-std=c++17", "-g1", "-fPIC", "-fopenmp", "-fsanitize=address", f"-I{SOURCES.parent}"]

# Loads the instrumented module in place of the installed one.
RUN_TESTS = """
import importlib.util, sys, pytest, torch
spec = importlib.util.spec_from_file_location("volterra._cpu", sys.argv[1])
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
from volterra.backends import cpu
assert cpu._extension is module and cpu.VECTOR_BITS
sys.exit(pytest.main(["-qxs", "-p", "no:cacheprovider", "tests/cpu/test_kernels.py"]))
"""


def build(folder):
    """GCC does not check masked loads and stores, so the 128-bit kernels, which use none, stand for them."""
    x86 = sysconfig.get_platform().endswith("x86_64")
    variants = [
        (f"{real}_{bits}", real_bits, bits)
        for real, real_bits in (("float", 32), ("double", 64))
        for bits in ((128, 256, 512) if x86 else (128,))
    ]
    pairs = x86 and int(subprocess.check_output(["g++", "-dumpversion"]).split(b".")[0]) >= 10
    if pairs:
        variants.append(("bfloat16_512", 32, 512, "-DVOLTERRA_PAIRS"))
    objects = []
    for name, real_bits, bits, *more in variants:
        objects.append(folder / f"{name}.o")
        macros = [
            f"-DVOLTERRA_VARIANT={name}",
            f"-DVOLTERRA_REAL_BITS={real_bits}",
            f"-DVOLTERRA_BITS={bits}",
        ]
        subprocess.run(
            [*COMPILER, *macros, *more, "-c", SOURCES / "kernels.cpp", "-o", objects[-1]], check=True
        )
    module = folder / "_cpu.so"
    flags = ["-shared", f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    flags += ["-DVOLTERRA_X86"] if x86 else []
    flags += [] if pairs else ["-DVOLTERRA_WITHOUT_PAIRS"]
    sources = [SOURCES / "bindings.cpp", SOURCES / "plan.cpp"]
    subprocess.run([*COMPILER, *flags, *sources, *objects, "-o", module], check=True)
    return module


def library(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs GCC on Linux")
def test_kernels_are_clean_under_address_sanitizer(tmp_path):
    environment = os.environ | {
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python leaks at exit by design
    }
    command = [sys.executable, "-c", RUN_TESTS, build(tmp_path)]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
