"""The kernels against the naive loop, at every vector width that this processor has."""

import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.cpu.problems import Problem, assert_close, expected_step, operands, problems, square, step

from volterra.backends import cpu
from volterra.geometry import Geometry

# Each crosses a boundary between blocks, or divides among threads, in a way that small problems do not.
CORNERS = {
    "several blocks of outputs": square(1, 3, 401, 5),
    "several blocks of outputs in each group": square(2, 4, 394, 4, groups=2, layout="nhwc"),
    "several blocks of groups": square(2, 70, 140, 9, groups=70, layout="nhwc"),
    "blocks of inputs that straddle groups": square(2, 21, 14, 9, groups=7),
    "several blocks of inputs": square(1, 150, 7, 12, kernel=1, layout="nhwc"),
    "more taps than a tile holds": square(1, 2, 3, 10, kernel=9),
    "one large image": square(1, 1, 8, 90),
    "one large image with stride 2": square(1, 1, 8, 151, stride=2),
    "rows longer than a tile": Problem(1, 2, 3, (2, 3000), Geometry((1, 5), (1, 1), (0, 2), (1, 1), 1)),
    "one column": Problem(3, 2, 3, (700, 1), Geometry((3, 1), (1, 1), (1, 0), (1, 1), 1)),
    "one pixel in each image": square(600, 5, 4, 1),
    "a reach of half the image": square(1, 1, 9, 64, dilation=16),
    "more pixels than one phase": square(5, 1, 1, 256, kernel=2),
}


def at_every_width(function):
    for bits in cpu.VECTOR_BITS:
        with mock.patch.object(cpu, "VECTOR_BITS", (bits,)):
            function()


def check(problem, thread_counts):
    tensors = operands(problem, torch.float32)
    expected = expected_step(problem, *tensors)
    doubles = [torch.empty_strided(t.shape, t.stride(), dtype=torch.float64).copy_(t) for t in tensors]
    for threads, typed in itertools.product(thread_counts, (tensors, doubles)):
        torch.set_num_threads(threads)
        at_every_width(lambda typed=typed: assert_close(step(problem, *typed), expected))


@settings(max_examples=150)
@given(problems(), st.integers(1, 4))
def test_random_problems(problem, threads):
    check(problem, [threads])


@pytest.mark.parametrize("problem", CORNERS.values(), ids=CORNERS)
def test_corners(problem):
    check(problem, [1, 2, 5])


@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3)))
@pytest.mark.parametrize("problem", [square(1, 12, 20, 7, groups=2), square(8, 1, 8, 24)])
def test_a_gradient_does_not_depend_on_which_others_are_wanted(problem, wanted):
    torch.set_num_threads(3)
    tensors = operands(problem, torch.float32)
    everything, some = step(problem, *tensors), step(problem, *tensors, wanted)
    for full, partial in itertools.compress(zip(everything, some, strict=True), (True, *wanted)):
        assert torch.equal(full, partial)


def test_expanded_tensors_and_no_bias():
    problem = square(3, 5, 7, 20)
    input, weight, _, grad_output = operands(problem, torch.float32)
    tensors = input[:1, :1].expand_as(input), weight, None, torch.ones(()).expand_as(grad_output)
    expected = expected_step(problem, *tensors)
    at_every_width(lambda: assert_close(step(problem, *tensors), expected))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_nan_reaches_only_the_pixels_that_it_touches(layout):
    problem = square(3, 6, 6, 5, groups=3, layout=layout)
    input, *others = operands(problem, torch.float32)
    input[1, 2, 4, 4] = torch.nan
    expected = expected_step(problem, input, *others)

    def compare():
        for result, truth in zip(step(problem, input, *others), expected, strict=True):
            assert torch.equal(result.isnan(), truth.isnan())

    at_every_width(compare)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_16_bit_types_sum_over_chunks_of_the_batch(dtype, layout, monkeypatch):
    monkeypatch.setattr(cpu, "_CAST_ELEMENTS", 2000)
    problem = square(7, 3, 5, 10, layout=layout)
    tensors = operands(problem, dtype)
    assert_close(step(problem, *tensors), expected_step(problem, *tensors))
