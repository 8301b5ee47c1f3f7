"""Each page's Python blocks run, in order, as one program."""

import re

import pytest
import soundfile
from support import ROOT, photo, run_command, save, tone

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    names = [f"{('cat', 'dog')[i % 2]}/{i}.jpg" for i in range(70)]
    for i, name in enumerate(names):
        save(tmp_path / "images" / name, photo(240, 260, i))
    (tmp_path / "images/train.list").write_text("".join(f"{name}\t{i % 2}\n" for i, name in enumerate(names)))
    (tmp_path / "images/boxes.list").write_text("".join(f"{name}\t1\t30,40,200,210\n" for name in names))
    (tmp_path / "speech").mkdir()
    soundfile.write(tmp_path / "speech/a.wav", tone(1), 16000)
    (tmp_path / "speech/train.csv").write_text("a.wav,a tone\n" * 3)
    (tmp_path / "page.py").write_text(python_in(page))
    result = run_command("page.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
