"""A quick sample of seeds, through the command that runs thousands."""

import json
import subprocess
import sys

import pytest

from tests.simulation.actors import THEMES
from tests.simulation.stories import story_of
from tests.support.paths import ROOT

SAMPLE = "0:80"


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_operator_keeps_its_promises():
    result = simulate("--seeds", SAMPLE)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("theme", THEMES)
def test_the_operator_keeps_its_promises_with(theme):
    result = simulate("--seeds", "0:20", "--theme", theme)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("seed", [3, 4])
def test_a_story_goes_the_same_way_in_every_process(seed):
    first, second = (simulate("--replay", json.dumps(story_of(seed))).stdout for _ in range(2))
    assert "the world calms down" in first
    assert first == second
