import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from comparison.arms import Catalogue
from comparison.definitions import DEFINITION, flatten
from comparison.holding_out import hold_out

from damm.configs.errors import ModelError, SettingsError
from damm.configs.loading import load_settings, parse_assignments


def differences(first, second):
    first, second = (flatten(one.model_dump()) for one in (first, second))
    return {key: value for key, value in first.items() if second[key] != value}


def test_damms_arms_have_the_switches_and_figures_that_the_docs_give():
    page = (Path(__file__).parents[2] / "docs" / "papers.md").read_text()
    rows = re.findall(r"^\| (.*?) \| Cityscapes \| `--preset damm-r50 --set (.*)` \| (.*) \|", page, re.M)
    listed = {f"DAMM {row}": (parse_assignments(options.split(" --set ")), float(ap)) for row, options, ap in rows}
    catalogue = Catalogue()
    arms = [catalogue.arms[name] for name in catalogue.choose(["all"])]
    ours = {arm.claim.source: (arm.settings, arm.claim.theirs) for arm in arms if arm.claim}
    assert len(listed) == 8
    assert listed.items() <= ours.items()


def test_only_table_6_has_three_seeds_and_each_says_what_it_sees():
    catalogue = Catalogue()
    several = {name: seeds for name, seeds in catalogue.choose(["all"]).items() if seeds > 1}
    assert several == dict.fromkeys(["default", "no-priors", "appearance-only", "polygons-only"], 3)
    assert all(catalogue.arms[name].sees for name in several)


def test_the_papers_form_has_every_switch_of_its_preset(trial_of):
    paper, form = load_settings("damm-r50"), trial_of("paper-form").entry.settings
    switches = differences(paper, load_settings())
    assert {key for key in switches.keys() & differences(paper, form) if not key.startswith(("backbone", "train"))} == {
        *("tiling.mode", "segmenter.model", "segmenter.min_window"),
        *("queries.learned", "queries.priors", "decoder.layers", "decoder.keep"),
    }
    assert (form.queries.learned, form.train.class_loss, form.train.denoising) == (12, "focal", 0)


def test_an_arm_builds_on_another(tmp_path):
    path, catalogue = tmp_path / "mine.yaml", Catalogue()
    path.write_text("arms: {slow: {like: rt-detr, settings: {train.learning_rate: 1e-5}}}")
    assert catalogue.read(path) == ["slow"]
    arm = catalogue.arms[catalogue.parse("few like=slow transformers.num_queries=9 'augment.zoom=[1, 1]'")]
    train = load_settings("small", overrides=arm.settings).train
    assert (arm.kind, arm.transformers) == ("rt-detr", {"num_queries": "9"})
    assert (train.learning_rate, train.backbone_rate) == (1e-5, 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default train.seed=1", "that name is taken"),
        ("../up", "begin with a name"),
        ("a like=defualt", "Did you mean 'default'"),
        ("a kind=yolo", "--arm a, kind"),
        ("a train.lerning_rate=1", "Arm a: There is no setting"),
        ("a 'open", "Cannot read --arm"),
        ("a transformers.dropout=0", "only for"),
        ("a model=some/detr", "only for"),
        ("a train.seed=4", "--seeds"),
    ],
)
def test_a_bad_arm_is_named(trial_of, text, message):
    with pytest.raises(SettingsError, match=message):
        trial_of(text)


def test_a_rival_that_cannot_be_downloaded_says_so(trial_of):
    with pytest.raises(ModelError, match="PekingU/rtdetr_r18vd cannot be had"):
        trial_of("rt-detr-coco")


def test_results_are_filed_under_what_decides_them(trial_of, dataset, caplog):
    def stored(entry, without=None):
        entry.folder.mkdir(parents=True)
        (entry.folder / DEFINITION).write_text(json.dumps({k: v for k, v in entry.definition.items() if k != without}))
        return entry.folder

    ours, rival = stored(trial_of("a").entry, without="decoder.points"), stored(trial_of("b like=rt-detr").entry)
    assert trial_of("default").entry.folder == trial_of("a machine.workers=3").entry.folder == ours
    assert trial_of("b like=rt-detr decoder.points=2").entry.folder == rival
    assert not caplog.text

    swapped = replace(dataset, splits={"train": dataset.split("val"), "val": dataset.split("train")})
    changed = [trial_of("a decoder.points=2"), trial_of("a train.minutes=1"), trial_of("a", threads=2)]
    changed += [trial_of("a", swapped), trial_of("b like=rt-detr augment.flip=0")]
    assert len({ours, rival, *(trial.entry.folder for trial in changed)}) == 7
    assert "a has changed (decoder.points was 4, and is now 2)" in caplog.text


@pytest.mark.parametrize(
    ("names", "held"),
    [
        ([f"{city}_{frame:06}_000019.png" for city in "abcdefghijkl" for frame in range(3)], "[bfj]_.*"),
        ([f"frame{number}.png" for number in range(10, 30)], "frame2[6-9].png"),
    ],
)
def test_the_hold_out_keeps_related_images_together(dataset, names, held):
    images = replace(dataset.split("train").take(np.zeros(len(names), int)), paths=np.array([f"/d/{n}" for n in names]))
    splits = hold_out(replace(dataset, splits={"train": images})).splits
    expected = [name for name in names if re.fullmatch(held, name)]
    assert [Path(path).name for path in splits["val"].paths] == expected
    assert [Path(path).name for path in splits["train"].paths] == [name for name in names if name not in expected]
