import pytest
from scoring_scenes import A, B, Guess, Label, make_dataset, make_detections

from damm.cli.score_tables import print_comparison, print_scores
from damm.detector.metrics import PROTOCOLS, score

CLASSES = ("[bold]car[/]", ":bus:\x1b", "a class with a very long name " * 4)


@pytest.fixture(autouse=True)
def plain_narrow_output(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


def scores_of(guesses, protocol):
    labels = [Label(A, occlusion=0), Label(B, 1, occlusion=1)]
    dataset, split = make_dataset([labels], CLASSES, occlusion_levels=("none", "heavy"), protocol=protocol)
    return score(dataset, split, make_detections([guesses]))


def printed_rows(capsys):
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert "…" not in text
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_full_report(capsys, protocol):
    scores = scores_of([Guess(A, 0.9)], protocol)
    print_scores(scores)
    rows = printed_rows(capsys)

    assert rows[0] == scores.title
    for row in (
        "COCO, AP over IoU 0.50 to 0.95",
        "1 image, at most 100 detections per image and class, figures in percent",
        "AP AP50 AP75 AR1 AR10 AR100 recall at IoU 0.5",
        "[bold]car[/] 1 100.0 100.0 100.0",
        r":bus:\x1b 1 0.0 0.0 0.0",
        "small 50.0 50.0 50.0",
        "large - - -",
        "heavy 0.0",
    ):
        assert row in rows


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "crowdhuman"])
def test_comparison(capsys, protocol):
    one, both = [Guess(A, 0.9)], [Guess(A, 0.9), Guess(B, 0.8, 1)]
    guesses = {"priors alone": one, "model with priors": both, "model without priors": []}
    print_comparison({label: scores_of(rows, protocol) for label, rows in guesses.items()})
    rows = printed_rows(capsys)

    assert "priors alone 50.0 50.0 50.0 50.0 - - 50.0" in rows
    assert "model without priors 0.0 0.0 0.0 0.0 - - 0.0" in rows
    assert "[bold]car[/] 1 100.0 100.0 0.0" in rows
    assert r":bus:\x1b 1 0.0 100.0 0.0" in rows
