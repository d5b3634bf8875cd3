"""Speed against numerical error."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from volterra_reports.document import Block, Cell, Figure, Heading, Section, Table, Text
from volterra_reports.machines import Layers, Machine, contenders
from volterra_reports.records import TOLERANCES, LayerCase
from volterra_reports.sections import cells, plots
from volterra_reports.units import MILLI

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_INTRODUCTION = (
    "The error is the relative L2 distance from float64, in the worst of the output and the gradients. "
    "Lower and further left is better. A case beyond its precision's limit is wrong, and never wins."
)
_MOST_PANELS = 3


def error_section(machines: Sequence[Machine]) -> Section:
    blocks = [block for machine in machines for block in _blocks(machine)]
    return Section("Speed against error", blocks and [Text(_INTRODUCTION), *blocks])


def _blocks(machine: Machine) -> list[Block]:
    shapes = defaultdict(list)
    for contest in machine.featured + machine.further:
        if any(map(_position, contest.cases.values())):
            shapes[contest.size].append(contest)
    # The shapes measured at the most precisions show the trade best.
    panels = sorted(shapes.values(), key=len, reverse=True)[:_MOST_PANELS]
    if not panels:
        return []
    drawn = [contest for contests in panels for contest in contests]

    def draw(figure: "matplotlib.figure.Figure") -> None:
        grid = figure.subplots(1, len(panels), squeeze=False)
        for axes, contests in zip(grid.flat, panels, strict=True):
            _draw_panel(axes, contests)
        grid[0, 0].set_ylabel("step time (ms)")
        plots.add_legend(figure, [each for each in contenders(drawn) if not each.is_control])

    caption = f"{machine.label}; log scales. Each dashed line is the limit of a precision."
    return [
        Heading(machine.label),
        Figure(f"error-{machine.label}", caption, draw, (plots.WIDTH, 3.4)),
        _table(machine),
    ]


def _position(case: LayerCase) -> tuple[float, float] | None:
    """The worst error, and the step's milliseconds."""
    finite = [error for error in case.errors.values() if error is not None]
    if case.contender.is_control or "step" not in case.timings or len(finite) < len(case.errors):
        return None
    return (max(finite), case.timings["step"].median / MILLI) if max(finite, default=0) > 0 else None


def _draw_panel(axes: "Axes", contests: Sequence[Layers]) -> None:
    for contest in contests:
        for case in contest.cases.values():
            if position := _position(case):
                axes.plot(*position, markersize=6.5, **plots.look(case.contender).point)
                if case.status == "wrong":
                    axes.annotate("wrong", position, xytext=(-6, -3), textcoords="offset points", ha="right")
    for precision in {contest.first.problem.precision for contest in contests}:
        limit = TOLERANCES[precision]
        axes.axvline(limit, color="#888888", linestyle="--", linewidth=0.9)
        axes.text(
            limit, 0.98, precision, transform=axes.get_xaxis_transform(), rotation=90, ha="right", va="top"
        )
    axes.set(xscale="log", yscale="log", xlabel="relative error", title=plots.shortened(contests[0].name, 32))
    axes.margins(0.12)


def _table(machine: Machine) -> Table:
    cases = [(contest, case) for contest in machine.layers for case in contest.cases.values() if case.errors]
    results = list(dict.fromkeys(name for _, case in cases for name in case.errors))

    def cell(case: LayerCase, name: str) -> Cell:
        if name not in case.errors:
            return Cell("not computed")
        error = case.errors[name]
        return Cell("not finite") if error is None else Cell(f"{error:.1e}", error)

    rows = [
        [cells.title(contest), case.contender.label, *(cell(case, name) for name in results), case.status]
        for contest, case in cases
    ]
    columns = ["Problem", "Backend", *results, "Status"]
    return Table(f"errors-{machine.label}", "Every case's relative errors.", columns, rows, folded=True)
