"""Two processes reach the weights that one does. `ranks.py` is each of them."""

import subprocess
import sys
from pathlib import Path

import pytest


def run_ranks(job: str, folder: Path, *driver: Path) -> None:
    command = [sys.executable, Path(__file__).with_name("ranks.py"), job, folder / "store"]
    ranks = [subprocess.Popen([*command, str(rank), *driver]) for rank in range(2)]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("job", ["ddp", "fsdp", "tensor_parallel"])
def test_training(device: str, job: str, tmp_path: Path, request: pytest.FixtureRequest) -> None:
    run_ranks(job, tmp_path, *([request.getfixturevalue("mock_driver")] if device == "cpu" else []))


def test_every_placement_gives_the_whole_result(mock_driver: Path, tmp_path: Path) -> None:
    run_ranks("placements", tmp_path, mock_driver)
