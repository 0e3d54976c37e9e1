from pathlib import Path

import pytest

# Every module in tests/support is a plugin, so its fixtures need no import.
pytest_plugins = [
    f"tests.support.{module.stem}" for module in sorted(Path(__file__).parent.glob("support/[!_]*.py"))
]
pytest.register_assert_rewrite(*pytest_plugins)
