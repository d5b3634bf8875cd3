"""`volterra inspect`: the paper's figures 3 to 5."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volterra_reports.errors import UserError

MOST_FILTERS = 32
LARGEST_NORM = 10**9


def inspect(
    source: Annotated[Path, Argument(help="A run's folder, or its layers.pt or checkpoint.pt.")],
    layer: Annotated[str, Option(metavar="NAME", help="Which Volterra layer.")] = "stem.conv",
    filters: Annotated[
        list[str] | None,
        Option(
            "--filter",
            metavar="OUT,IN",
            help="A filter to draw; repeat it for more. Default: the four most strongly quadratic.",
        ),
    ] = None,
    baseline: Annotated[
        Path | None, Option(help="A linear run, whose stem's weights are shown beside the layer's.")
    ] = None,
    max_norm: Annotated[
        float | None, Option(help="The largest stimulus norm. Default: 6 for a 3×3 kernel.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: the folder `filters` beside the layers.")
    ] = None,
) -> None:
    """Draw a trained layer's weights, filters and responses."""
    if max_norm is not None and not 0 < max_norm <= LARGEST_NORM:
        raise UserError(f"--max-norm must be a positive number up to {LARGEST_NORM:,}, not {max_norm}.")
    pairs = [_read_filter(text) for text in filters or []]
    if len(pairs) > MOST_FILTERS:
        raise UserError(f"At most {MOST_FILTERS} filters fit in the figures, not {len(pairs)}.")

    from volterra_bench.filters import read_layer_file, summarise
    from volterra_reports.document import Text
    from volterra_reports.document.terminal import print_blocks
    from volterra_reports.filters import write_inspection
    from volterra_reports.records.training import DATA_TITLES

    layers, data = read_layer_file(source)
    if layer not in layers:
        raise UserError(f"{source} has no layer {layer!r}. It has {', '.join(layers)}.")
    linear = None
    if baseline is not None:
        stem = read_layer_file(baseline)[0].get("stem.conv")
        if stem is None or (linear := summarise(stem)).quadratic:
            raise UserError(f"{baseline} is not a run of --backend linear.")
    page = write_inspection(
        summarise(layers[layer], layer, pairs),
        out or (source if source.is_dir() else source.parent) / "filters",
        baseline=linear,
        max_norm=max_norm,
        note=f"Trained on {DATA_TITLES.get(data, data)}.",
    )
    print_blocks([Text(f"Figures: {page}")])


def _read_filter(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
        raise UserError(f"--filter takes an output and an input channel, as in 12,0, not {text!r}.")
    return int(match[1]), int(match[2])
