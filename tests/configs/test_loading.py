import pytest

from damm.configs.errors import SettingsError
from damm.configs.loading import load_settings, parse_assignments
from damm.configs.settings import PRIOR_SECTIONS


def from_text(tmp_path, text, *assignments):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return load_settings("small", tmp_path / "mine.yaml", parse_assignments(assignments))


def test_set_overrides_the_file_which_overrides_the_preset(tmp_path):
    settings = from_text(tmp_path, "train: {batch_size: 5, seed: 3}", "train.seed=4", "input.size=[320, 640]")
    assert (settings.train.batch_size, settings.train.seed, settings.input.size) == (5, 4, (320, 640))
    assert settings.decoder.width == 128


def test_the_latest_source_decides_the_length(tmp_path):
    train = from_text(tmp_path, "train: {steps: 100}", "train.minutes=2").train
    assert (train.steps, train.minutes) == (None, 2)
    assert from_text(tmp_path, "train: {minutes: 5}", "train.epochs=3").train.minutes is None


def test_two_lengths_from_one_source_are_refused():
    with pytest.raises(SettingsError, match=r"not train\.epochs and train\.minutes"):
        load_settings(overrides={"train.minutes": 2, "train.epochs": 5})


def test_files_read_as_people_save_them(tmp_path):
    text = "\ufeff# mine\r\ntrain:\r\n  learning_rate: 1e-4\r\n\r\naugment:\r\nproposer:\r\n  prompts: {no: on}\r\n"
    settings = from_text(tmp_path, text, "proposer.prompts={007: agent}", "decoder.dual_stream=False")
    assert settings.train.learning_rate == 1e-4
    assert settings.proposer.prompts == {"no": ("on",), "007": ("agent",)}
    assert settings.decoder.dual_stream is False


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "Did you mean 'train.epochs'"),
        ("trian.batch_size=3", "Did you mean 'train.batch_size'"),
        ("learning_rate=3", "Did you mean 'train.learning_rate'"),
        ("train.epochs", "no value"),
        ("train.epochs=many", "train.epochs cannot be 'many'"),
        ("train.learning_rate=nan", "finite"),
        ("input.size=[330, 650]", "multiple of 32"),
        ("decoder.heads=7", "multiple of decoder.heads"),
        ("decoder.keep=[0.5]", "needs 2 shares"),
        ("decoder.keep=[0.5, 0.9]", "cannot grow"),
        ("decoder.keep=[0.5", "Correct the YAML"),
    ],
)
def test_a_bad_assignment_is_explained(assignment, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(overrides=parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  seed: 1\n  seed: 2", "mine.yaml, line 3: 'seed' is given twice"),
        ("train: {epocs: 1}", "mine.yaml: There is no setting 'train.epocs'"),
        ("train: {seed: -1}", "mine.yaml: train.seed"),
        ("- 1", "must hold sections"),
        ("a: &a [1]\nb: [*a, *a]", "line 2: aliases"),
        ("a: " + "[" * 5000, "nesting"),
        ("train: {seed: !!python/object/apply:os.getpid []}", "train.seed cannot be"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        from_text(tmp_path, text)


def test_a_misspelt_preset_gets_the_nearest():
    with pytest.raises(SettingsError, match="Did you mean 'small'"):
        load_settings("smal")


def test_tiny_is_small_on_fewer_pixels():
    small = load_settings("small", overrides={"input.max_pixels": 512 * 512})
    assert load_settings("tiny").model_dump() == small.model_dump()


@pytest.mark.parametrize("preset", ["base", "small"])
def test_presets_share_one_cache(preset):
    assert not load_settings(preset).model_dump(include=PRIOR_SECTIONS, exclude_unset=True)
