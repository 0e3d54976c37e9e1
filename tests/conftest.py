import signal
from pathlib import Path

import pytest

# Every module in tests/support is a plugin, so its fixtures need no import.
pytest_plugins = [
    f"tests.support.{module.stem}" for module in sorted(Path(__file__).parent.glob("support/[!_]*.py"))
]
pytest.register_assert_rewrite(*pytest_plugins)

# A shell starts a background job with SIGINT ignored, which the servers that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
