"""The throughput of a Wide ResNet's training step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from volterra_reports.document import Block, Cell, Figure, Heading, Section, Table, Text
from volterra_reports.machines import Machine, Networks, contenders
from volterra_reports.records import LINEAR, Contender, NetworkCase, Timing
from volterra_reports.sections import cells, plots
from volterra_reports.units import MILLI, figures

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_INTRODUCTION = (
    "A whole training step, by the wall clock: forward, backward and the SGD update. "
    "wrn-stem is the paper's model, whose one Volterra layer is a small part of the step. "
    "In wrn-all the residual layers are quadratic too. linear is the same network with no Volterra layer."
)
_COLUMNS = (
    "Problem",
    "Backend",
    "Images/s",
    "Wall time (ms)",
    "Over linear",
    "Step (ms)",
    "Peak memory (MB)",
)


def networks_section(machines: Sequence[Machine]) -> Section:
    blocks: list[Block] = []
    for machine in machines:
        if machine.networks:
            rows = [_row(contest, each) for contest in machine.networks for each in contenders([contest])]
            caption = (
                "On a GPU, Step is device time. Bold marks the fastest backend by that time, and its ties."
            )
            table = Table(f"wrn-{machine.label}", caption, _COLUMNS, rows)
            blocks += [Heading(machine.label), _figure(machine), table]
    return Section("Wide ResNet throughput", blocks and [Text(_INTRODUCTION), *blocks])


def _throughput(case: NetworkCase | None) -> float | None:
    return case.images_per_second if case and case.status == "ok" else None


def _row(contest: Networks, contender: Contender) -> list[Cell]:
    case = contest.cases[contender]
    row = [cells.title(contest), Cell(contender.label)]
    if (throughput := _throughput(case)) is None:
        return row + [cells.failure(case)] * (len(_COLUMNS) - len(row))
    linear = _throughput(contest.cases.get(Contender(LINEAR, contender.compiled)))
    return [
        *row,
        cells.number(throughput),
        cells.number(case.timings["step"].wall_median, MILLI),
        cells.ratio(linear / throughput if linear else None),
        cells.standing(contest, case, "step"),
        cells.megabytes(case.peak_bytes),
    ]


def _figure(machine: Machine) -> Figure:
    columns = min(2, len(machine.networks))
    rows = -(-len(machine.networks) // columns)

    def draw(figure: "matplotlib.figure.Figure") -> None:
        for index, contest in enumerate(machine.networks, start=1):
            _draw_panel(figure.add_subplot(rows, columns, index), contest)

    height = rows * (0.9 + 0.28 * max(len(contest.cases) for contest in machine.networks))
    caption = f"Training throughput on {machine.label}. Whiskers span the quartiles."
    return Figure(f"wrn-{machine.label}", caption, draw, (plots.WIDTH, height))


def _draw_panel(axes: "Axes", contest: Networks) -> None:
    shown = contenders([contest])
    for row, contender in enumerate(shown):
        case = contest.cases[contender]
        label, end = str(case.status), 0.0
        if throughput := _throughput(case):
            step = case.timings["step"]
            lower, upper = Timing(step.wall_samples or step.samples).quartiles
            label, end = figures(throughput), case.problem.batch / lower
            axes.barh(row, throughput, height=0.65, **plots.look(contender).bar)
            axes.hlines(row, case.problem.batch / upper, end, color="black", linewidth=1)
        axes.annotate(label, (end, row), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(shown)), [plots.shortened(contender.label, 24) for contender in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel="images/s", title=f"{contest.label}: {contest.size}")
    axes.margins(x=0.16)
    axes.grid(visible=False, axis="y")
