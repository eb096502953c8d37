"""A summary as Markdown tables, JSON and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from pydantic_core import to_json

from damm.cache.files import published, write_whole

from .summary import CONFIDENCE, Difference, Row, Spread, Summary


@dataclass(frozen=True)
class Report:
    title: str
    summary: Summary
    classes: Sequence[str]  # that get a column
    notes: Sequence[str]

    def write(self, stem: Path) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(f"{stem}.md"), self.markdown())
        write_whole(
            Path(f"{stem}.json"), to_json(vars(self.summary) | {"title": self.title, "notes": self.notes}, indent=2)
        )
        with published(Path(f"{stem}.png")) as temporary:
            self.plot().savefig(temporary, format="png")

    def markdown(self) -> str:
        rows, noise = self.summary.rows, self.summary.noise
        notes = [
            f"Means ± standard deviations over seeds. Pooled over arms, seeds deviate by {noise.deviation:.2f} AP "
            f"({noise.degrees} degrees of freedom); a difference is beyond noise at {CONFIDENCE:.0%} in a t-test."
            if noise
            else "No arm has two seeds, so the noise is unknown.",
            *self.notes,
        ]
        parts = [
            self.title,
            _table([self._cells(row) for row in rows]),
            _table([_claim_cells(row, self.summary.baseline, self.classes) for row in rows if row.claim]),
            _table([{"Arm": row.name, "What it sees of a prior": row.sees} for row in rows if row.sees]),
            "\n".join(f"- {note}" for note in notes),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _cells(self, row: Row) -> dict[str, str]:
        rival = self.summary.best_rival
        cells = {"Arm": row.name, "Seeds": str(len(row.seeds)), "AP": _shown(row.ap)}
        cells |= _difference_cells(row.difference, self.summary.baseline)
        cells |= {"AP without priors": _shown(row.ap_without_priors)}
        cells |= {f"{name} AP": _shown(row.per_class.get(name)) for name in self.classes}
        cells |= {"Steps": _shown(row.steps, digits=0), "Training, min": _shown(row.training_seconds, unit=60)}
        cells |= {"Precompute, min": f"{row.precompute_seconds / 60:.1f}", "Peak MiB": _shown(row.peak_mb, digits=0)}
        return cells | ({f"Reaches {rival}, min": _shown(row.seconds_to_best_rival, unit=60)} if rival else {})

    def plot(self) -> Figure:
        """A line for each seed. Rivals are dashed."""
        figure = Figure(figsize=(9, 5), dpi=100, layout="constrained")
        axes = figure.subplots()
        styles = cycle([(colour, marker) for marker in "os^D" for colour in colormaps["tab10"].colors])
        for row, (colour, marker) in zip(self.summary.rows, styles, strict=False):
            if row.kind == "priors" and row.ap:
                axes.axhline(row.ap.mean, color=colour, linestyle=":", linewidth=1)
            for place, result in enumerate(row.seeds.values()):
                minutes = [(row.precompute_seconds + point.seconds) / 60 for point in result.curve]
                line = {"linestyle": "-" if row.kind == "damm" else "--", "linewidth": 1.2, "markersize": 4}
                label = None if place else row.name
                axes.plot(
                    minutes, [point.ap for point in result.curve], color=colour, marker=marker, label=label, **line
                )
        axes.set(xlabel="Wall-clock minutes of precompute and training", ylabel="AP", xlim=(0, None), ylim=(0, None))
        axes.set_title(self.title, fontsize=9, loc="left", wrap=True, parse_math=False)
        axes.grid(alpha=0.3)
        if self.summary.rows:
            figure.legend(loc="outside right center", fontsize=9)
        return figure


def _claim_cells(row: Row, baseline: str, classes: Sequence[str]) -> dict[str, str]:
    claim = row.claim
    assert claim is not None
    theirs = {"Their AP": f"{claim.theirs:.1f}", "Their difference": f"{claim.theirs - claim.baseline:+.1f}"}
    ours = {"Our AP": _shown(row.ap)} | _difference_cells(row.difference, baseline)
    for name in classes:
        ours[f"In {name} AP"] = ", ".join(filter(None, _judged(row.class_differences.get(name))))
    return {"Claim": claim.source, "Arm": row.name} | theirs | ours


def _difference_cells(difference: Difference | None, baseline: str) -> dict[str, str]:
    gain, verdict = _judged(difference)
    return {f"Against {baseline}": gain, "Beyond noise": verdict}


def _judged(difference: Difference | None) -> tuple[str, str]:
    """Its size, and whether it is beyond the noise."""
    if difference is None:
        return "", ""
    if difference.margin is None:
        return f"{difference.ap:+.1f}", "unknown"
    return f"{difference.ap:+.1f}", f"{'yes' if difference.beyond_noise else 'no'} (±{difference.margin:.1f})"


def _shown(spread: Spread | None, unit: float = 1, digits: int = 1) -> str:
    if spread is None:
        return ""
    return " ± ".join(f"{value / unit:,.{digits}f}" for value in (spread.mean, spread.deviation) if value is not None)


def _table(rows: Sequence[dict[str, str]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)] if rows else []
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
