"""The kernel benchmark's chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_WIN, _LOSS = "#2a6f97", "#c1440e"


def draw(speeds: Mapping[str, tuple[float, str]], path: Path) -> None:
    """A bar for each workload: our speed as a multiple of the named peer's. A loss points left."""
    ratios = [ratio for ratio, _ in speeds.values()]
    with mpl.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "opwire", "font.family": "sans-serif", "font.size": 9}
    ):
        figure = Figure((8, 3.2), layout="constrained")
        axes = figure.subplots()
        colours = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
        axes.barh(list(speeds), [ratio - 1 for ratio in ratios], 0.6, left=1, color=colours)
        for row, (ratio, peer) in enumerate(speeds.values()):
            axes.text(1.04 * max(ratio, 1), row, f"{ratio:.2f}x {peer}", va="center")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set(xlim=(min(0.5, *ratios), 2 * max(ratios)), xlabel="opwire's speed against the fastest peer")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
