import torch

from volterra.backends import BACKENDS
from volterra.backends.contract import Backend
from volterra_reports.records import Contender, Problem, parse_shape

CPU = torch.device("cpu")
TINY = "2x3x8x8-o4-k3"


def problem(label=TINY, precision="fp32", layout="nchw"):
    return Problem(parse_shape(label), precision, layout)


def contenders(*names):
    return [Contender(name) for name in names]


def plant(monkeypatch, name, change=lambda output: output, reasons=()):
    """Adds a backend whose output is that of `features`, changed."""
    honest = BACKENDS["features"].run

    def run(*arguments):
        return change(honest(*arguments))

    monkeypatch.setitem(BACKENDS, name, Backend(name, run, lambda *_: list(reasons)))


def raising(error):
    def change(output):
        raise error

    return change
