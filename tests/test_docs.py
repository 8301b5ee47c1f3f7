"""Each page's Python blocks run, in order, as one program."""

import re

import pytest
from pages import NEED_SERVERS, PAGES, lay_out, python_in
from support import run_command

WITH_EXAMPLES = [page for page in PAGES if python_in(page) and page.name not in NEED_SERVERS]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    lay_out(tmp_path, page)
    result = run_command("page.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
