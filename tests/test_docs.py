"""The Python examples in the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(python, tmp_path, page):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    script = tmp_path / "page.py"
    script.write_text(f"import os; os.chdir({str(tmp_path)!r})\n" + "".join(examples))
    assert python(script).stderr == ""
