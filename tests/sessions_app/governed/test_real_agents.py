"""The coding agents are other people's programs, so they run only where nothing is in reach."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import CHECKOUT
from tests.support.services import missing


@pytest.mark.timeout(600)
def test_the_real_agents_are_governed():
    apart, programs = os.environ.get("CORREX_APART"), os.environ.get("CORREX_AGENTS_PATH")
    if not (apart and programs):
        missing("CORREX_APART and CORREX_AGENTS_PATH do not name the isolating wrapper and the agents")
    trials = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("real_agents.py"),
    ]
    ran = subprocess.run(
        [apart, f"CORREX_AGENTS_PATH={programs}", *trials], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
