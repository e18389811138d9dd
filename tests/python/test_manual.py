"""The manual's Python runs as it is printed."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The stand-in driver can neither time nor capture.
NEEDS_GPU = ("falchion.tune", "reduce-overhead")


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/python.md", "docs/weights.md", "docs/recipes.md", "docs/block-fp8.md", "docs/experts.md"],
)
def test_examples_run(device: str, page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    monkeypatch.chdir(tmp_path)
    Path("specs").symlink_to(ROOT / "specs")
    blocks = [block for block in blocks if device == "cuda" or not any(words in block for words in NEEDS_GPU)]
    Path("page.py").write_text("\n".join(blocks).replace('"cuda"', f'"{device}"'), encoding="utf-8")
    assert runpy.run_path("page.py")["y"].isfinite().all()
