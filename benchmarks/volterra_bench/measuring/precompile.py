"""Fills torch.compile's cache from several processes, so that the run itself only loads from it."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch

from volterra_bench.measuring.layers import LayerWorkload
from volterra_bench.measuring.precision import switched_to
from volterra_reports.records import Contender, Problem


def precompile(
    cases: Sequence[tuple[Problem, Contender]], device: torch.device, workers: int
) -> Iterator[str]:
    """Yields a line as each case ends. One that fails here is compiled again, and judged, by the run."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    threads = torch.get_num_threads()
    pool = ProcessPoolExecutor(workers, context, initializer=torch.set_num_threads, initargs=(threads,))
    try:
        labels = {
            pool.submit(_compile, problem, contender, device): f"{problem.label} {contender.label}"
            for problem, contender in cases
        }
        for future in as_completed(labels):
            yield f"{'could not compile' if future.exception() else 'compiled'} {labels[future]}"
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(problem: Problem, contender: Contender, device: torch.device) -> None:
    torch.compiler.reset()
    with switched_to(problem.precision):
        LayerWorkload(problem, device).prepare(contender, "step")()
    torch.cuda.empty_cache()
