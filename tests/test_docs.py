import json
import re
from pathlib import Path

import pytest
from toy_world import TINY

from damm.configs import loading

REPOSITORY = Path(__file__).parent.parent
DOCS = REPOSITORY / "docs"


def test_the_settings_page_gives_every_key_its_values():
    def shown(value):
        return f"`{value if isinstance(value, str) else json.dumps(value)}`"

    base, small = (loading.load_settings(name).model_dump(mode="json") for name in ("base", "small"))
    expected = {
        (f"{section}.{key}", shown(value), "" if small[section][key] == value else shown(small[section][key]))
        for section, values in base.items()
        for key, value in values.items()
    }
    assert set(re.findall(r"^\| `(\S+)` \| (.*?) \| (.*?) \|", (DOCS / "settings.md").read_text(), re.M)) == expected


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_python_examples_run(root, tiny, tmp_path, monkeypatch):
    load_settings, models = loading.load_settings, {"proposer.model": tiny("detr"), "segmenter.model": tiny("sam2")}
    monkeypatch.setattr(loading, "load_settings", lambda *_, **__: load_settings("small", overrides=TINY | models))
    monkeypatch.chdir(tmp_path)
    root.rename("DATASET")
    for page in ("precompute.md", "training.md", "inspect.md"):
        (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
        exec(example, {})
    assert (tmp_path / "runs/mine/train/model.safetensors").exists()
    assert (tmp_path / "runs/mine/train/report.html").exists()
    assert len(list(tmp_path.glob("pictures/*/*.jpg"))) == 7
