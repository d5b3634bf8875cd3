"""What the options of `pytest benchmarks/` and `volterra bench` share."""

from volterra_reports.records import LAYOUTS, PRECISIONS, SHAPE_SYNTAX

DEFAULT_NAME = "run"

FULL = "Run the published grid, with torch.compile at the named shapes."
DEVICE = "cpu, cuda or cuda:N. By default the GPU, if there is one."
SHAPE = (
    "Run only this: a name such as stem or wrn-all, a sweep (size, kernel, named), "
    f"or your own shape, {SHAPE_SYNTAX}. Repeat it or separate with commas, as with the next three."
)
BACKEND = "Run only this backend, beside the linear convolution. NAME-compiled runs it under torch.compile."
PRECISION = f"Run at this precision: {', '.join(PRECISIONS)}."
LAYOUT = f"Run in this layout: {', '.join(LAYOUTS)}."
SHAPES_FILE = "Run the shapes in this CSV file."
NO_COMPILED = "Leave out the compiled cases."
COMPILE_WORKERS = "Compile the compiled cases first, in this many processes."
ROUNDS = "Samples of each case, in place of the grid's number."
