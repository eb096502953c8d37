import json

import numpy as np
import pytest
from comparison.ours import read_curve
from comparison.report import Report
from comparison.summary import Noise, summarise
from comparison.trials import RESULT, Point, Result
from comparison.watch import Usage
from scipy import stats
from torch.utils.tensorboard import SummaryWriter


def test_the_margin_is_students():
    random = np.random.default_rng(0)
    for _ in range(20):
        first, second = (random.normal(size=random.integers(2, 6)).tolist() for _ in range(2))
        low, high = stats.ttest_ind(first, second).confidence_interval(0.95)
        assert Noise.of([first, second, [7.0]]).margin(len(first), len(second)) == pytest.approx((high - low) / 2)
    assert Noise.of([[1.0], [2.0]]) is None


def test_the_table_of_known_results(trial_of, tmp_path):
    entries = []
    for name, aps in {"default": [19, 20, 21], "no-priors": [10], "fusion-none": [19], "rt-detr": [15]}.items():
        trial = trial_of(name)
        entries.append(trial.entry)
        for seed, ap in enumerate(aps):
            curve = [Point(step=n, seconds=60 * n, ap=ap - 10 + n, ap_without_priors=3) for n in (2, 8, 10)]
            (folder := trial.entry.folder / f"seed-{seed}").mkdir(parents=True)
            (folder / RESULT).write_text(Result(figures={}, per_class={"red": 2 * ap}, curve=curve).model_dump_json())
    summary = summarise(trial.ground, [*entries, trial_of("single-stream").entry], "default")
    Report("Toys", summary, ["red"], []).write(tmp_path / "a.b")

    # Three seeds that deviate by 1 give a margin of 4.303 * sqrt(1 + 1 / 3). The cache took 70 s.
    text = (tmp_path / "a.b.md").read_text()
    assert (
        "| default | 3 | 20.0 ± 1.0 |  |  | 3.0 ± 0.0 | 40.0 ± 2.0 | 10 ± 0 | 10.0 ± 0.0 | 1.2 |  | 9.2 ± 0.0 |" in text
    )
    assert "| no-priors | 1 | 10.0 | -10.0 | yes (±5.0) | 3.0 | 20.0 | 10 | 10.0 | 0.0 |  |  |" in text
    assert "| DAMM Table 5, no fusion | fusion-none | 36.0 | -2.5 | 19.0 | -1.0 | no (±5.0) | -2.0, no (±9.9) |" in text
    assert "| 10.0 | -10.0 | yes (±5.0) | -20.0, yes (±9.9) |" in text
    assert [row["precompute_seconds"] for row in json.loads((tmp_path / "a.b.json").read_text())["rows"]] == [
        70,
        0,
        70,
        0,
    ]
    lines = Report("Toys", summary, [], []).plot().axes[0].lines
    assert lines[0].get_xydata() == pytest.approx(np.add([[2, 11], [8, 17], [10, 19]], (70 / 60, 0)))


def test_a_curve_leaves_out_validation_pauses_and_lost_work(tmp_path):
    with SummaryWriter(tmp_path / "tensorboard") as writer:
        # A pause of 100 s in training, one of 50 s in validation, then a kill that loses step 40, and a day's rest.
        readings = [(10, 5, 5), (20, 110, 110), (30, 115, 165), (40, 129, 179), (40, 120, 86400), (50, 125, 86420)]
        for step, trained, clock in readings:
            writer.add_scalar("time/training_seconds", trained, step, 4e9 + clock)
        for mode, ap in (("with", 8), ("without", 4)):
            writer.add_scalar(f"validation/AP_{mode}_priors", ap, 20)
    seconds, points = read_curve(tmp_path, Usage(pauses=[(4e9 + 7, 4e9 + 107), (4e9 + 110, 4e9 + 160)]))
    assert seconds == {10: 5, 20: 10, 30: 15, 40: 20, 50: 25}
    assert points == [Point(step=20, seconds=10, ap=8, ap_without_priors=4)]


def test_a_pause_is_left_out_when_a_restart_follows_it(tmp_path):
    with SummaryWriter(tmp_path / "tensorboard") as writer:
        for step, trained, clock in [(10, 5, 5), (20, 110, 500)]:
            writer.add_scalar("time/training_seconds", trained, step, 4e9 + clock)
        for mode in ("with", "without"):
            writer.add_scalar(f"validation/AP_{mode}_priors", 1, 20)
    assert read_curve(tmp_path, Usage(pauses=[(4e9 + 7, 4e9 + 107)]))[0] == {10: 5, 20: 10}
