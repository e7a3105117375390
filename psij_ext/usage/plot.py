"""Draws what jobs requested against what they used."""

from __future__ import annotations

import os
import random

from psij_ext.core.errors import BadInput, StorageError, Unsupported
from psij_ext.usage.export import Usage
from psij_ext.usage.summary import comparisons

MAX_POINTS = 20_000
# By resource: title, unit, factor from the summary's unit, and the least value drawn, as the axes cannot show 0.
_PANELS = {
    "memory": ("Memory", "MiB", 1, 1),
    "cpu": ("CPU", "core-seconds", 3600, 1),
    "time": ("Time", "seconds", 3600, 1),
}


class Plot:
    def __init__(self, path: str) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise Unsupported("--plot needs matplotlib: pip install matplotlib") from None
        self._path, self._figure = path, Figure(figsize=(12, 4.4), layout="constrained")
        if os.path.splitext(path)[1][1:].lower() not in self._figure.canvas.get_supported_filetypes():
            raise BadInput("the name of the plot's file must end in .png, .svg or .pdf")
        if not os.access(os.path.dirname(path) or ".", os.W_OK):
            raise BadInput(f"cannot write {path}")
        self._sample: list[dict[str, tuple[float, float]]] = []
        self._seen = 0
        self._chance = random.Random(0)

    def add(self, usage: Usage) -> None:
        """Keeps an even sample of bounded size."""
        if pairs := comparisons(usage):
            self._seen += 1
            if len(self._sample) < MAX_POINTS:
                self._sample.append(pairs)
            elif (place := self._chance.randrange(self._seen)) < MAX_POINTS:
                self._sample[place] = pairs

    def save(self) -> None:
        for axes, (resource, (title, unit, factor, least)) in zip(self._figure.subplots(1, 3), _PANELS.items()):
            points = [
                [max(least, value * factor) for value in job[resource]] for job in self._sample if resource in job
            ]
            axes.set(title=title, xlabel=f"requested ({unit})", ylabel=f"used ({unit})")
            if not points:
                axes.text(0.5, 0.5, "not recorded", ha="center", color="gray", transform=axes.transAxes)
                axes.set(xticks=[], yticks=[])
                continue
            used, requested = zip(*points)
            span = (min(*used, *requested) / 2, max(*used, *requested) * 2)
            axes.plot(span, span, color="gray", linewidth=1, linestyle="--", label="used = requested")
            axes.scatter(requested, used, s=16, alpha=max(0.1, min(0.7, 300 / len(points))), linewidths=0)
            axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
            axes.legend(loc="upper left", frameon=False)
        sampled = f", a sample of {MAX_POINTS:,}" if self._seen > MAX_POINTS else ""
        self._figure.suptitle(f"Requested against used: {self._seen:,} jobs that ran{sampled}")
        try:
            self._figure.savefig(self._path, dpi=100)
        except OSError as error:
            raise StorageError(f"cannot write {self._path}: {error.strerror}") from None
