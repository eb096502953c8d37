import pytest

from damm.cli.inputs import gather_prompts, read_settings
from damm.configs.errors import SettingsError
from damm.configs.loading import load_settings, read_prompts

PROMPTS = {"car": ["sedan", "taxi cab"], "no": ["stop sign"]}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "prompts.yaml").write_text("car: sedan, taxi cab\nno: stop sign\n")
    return tmp_path / "prompts.yaml"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# mine\r\n\r\ncar: sedan; taxi cab,\r\nno:\tstop sign\r\n",
        "car:\n\t- sedan\n\t- taxi cab\nno: [stop sign]",
        '{\n\t"car": ["sedan", "taxi cab"],\n\t"no": "stop sign"\n}',
    ],
)
def test_prompts_read_as_people_save_them(file, text):
    file.write_bytes(text.encode())
    assert read_prompts(file) == PROMPTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Write a line such as"),
        ("car,sedan\nbus,coach", "Write a line such as"),
        ("car:", "'car' needs a phrase"),
        ("proposer: {prompts: {car: sedan}}", "'proposer' needs a phrase"),
        ("car: sedan\ncar: taxi", "line 2: 'car' is given twice"),
    ],
)
def test_a_bad_file_of_prompts_is_explained(file, text, message):
    file.write_text(text)
    with pytest.raises(SettingsError, match=f"prompts.yaml.*{message}"):
        read_prompts(file)


def test_options_add_up_and_replace_the_files_phrases(file):
    assert gather_prompts(file, ["car=van", "car=suv, jeep"], None) == PROMPTS | {"car": ["van", "suv", "jeep"]}
    assert gather_prompts(file, None, ["Car"]) == {"car": PROMPTS["car"]}


def test_a_priors_preset_goes_with_any_detectors():
    assert (
        load_settings("fast,small").model_dump() == load_settings("small", None, {"segmenter.size": 512}).model_dump()
    )
    assert (
        read_settings("boxes", None, None, suit_hardware=True, device="cpu").decoder == load_settings("small").decoder
    )
    with pytest.raises(SettingsError, match="fast and fine are alternatives"):
        load_settings("fast,fine")
