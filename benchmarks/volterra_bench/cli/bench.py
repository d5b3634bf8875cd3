"""`volterra bench`."""

from pathlib import Path
from typing import Annotated

import typer

from volterra_bench.cli.pick import print_pick
from volterra_bench.cli.report import REPORT_FOLDER, RESULTS_FOLDER, make_report
from volterra_bench.suite import options
from volterra_reports.records import Run, load_record, rank

INTERRUPTED = 130


def bench(
    full: Annotated[bool, typer.Option("--full", help=options.FULL)] = False,
    device: Annotated[str | None, typer.Option(help=options.DEVICE)] = None,
    shape: Annotated[list[str] | None, typer.Option(help=options.SHAPE)] = None,
    backend: Annotated[list[str] | None, typer.Option(help=options.BACKEND)] = None,
    precision: Annotated[list[str] | None, typer.Option(help=options.PRECISION)] = None,
    layout: Annotated[list[str] | None, typer.Option(help=options.LAYOUT)] = None,
    shapes_file: Annotated[Path | None, typer.Option(metavar="CSV", help=options.SHAPES_FILE)] = None,
    no_compiled: Annotated[bool, typer.Option("--no-compiled", help=options.NO_COMPILED)] = False,
    compile_workers: Annotated[int, typer.Option(metavar="N", help=options.COMPILE_WORKERS)] = 0,
    rounds: Annotated[int | None, typer.Option(metavar="N", help=options.ROUNDS)] = None,
    name: Annotated[str, typer.Option(help="Goes in the name of the saved file.")] = options.DEFAULT_NAME,
    results: Annotated[Path, typer.Option(metavar="DIR", help="Where the run is saved.")] = RESULTS_FOLDER,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The report's folder.")] = REPORT_FOLDER,
    report: Annotated[bool, typer.Option(help="Report on everything in the results folder.")] = True,
) -> None:
    """Run the benchmarks, write the report and name the fastest backend."""
    from volterra_bench.machine import describe_hardware
    from volterra_bench.suite.plan import Selection, make_plan
    from volterra_bench.suite.run import run_suite
    from volterra_bench.suite.saving import check_destination

    selection = Selection(
        *(full, device, shape or (), shapes_file, backend or (), precision or (), layout or ()),
        *(no_compiled, compile_workers, rounds),
    )
    plan = make_plan(selection)
    check_destination(results, name)
    typer.echo(f"Measuring on {describe_hardware(plan.device).label}. Median time of a step:", err=True)
    outcome = run_suite(plan, results, name, say=lambda line: typer.echo(line, err=True))
    if outcome.path:
        if report and not outcome.interrupted:
            make_report([results], out)
        run = load_record(Run, outcome.path)
        if rank(run.layers).winner:
            print_pick(run)
        elif not rank(run.networks).winner:
            typer.echo("No backend both ran and was right.", err=True)
            for case in run.layers + run.networks:
                if case.status != "ok":
                    typer.echo(f"{case.label}: {case.status}: {case.reason}", err=True)
    if not outcome.passed:
        raise typer.Exit(INTERRUPTED if outcome.interrupted else 1)
