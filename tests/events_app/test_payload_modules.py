import subprocess
import sys

COMPARE = """
import importlib, pkgutil
from events_app import payloads

known = set(payloads.PAYLOAD_TYPES)
for module in pkgutil.iter_modules(payloads.__path__):
    importlib.import_module(f"events_app.payloads.{module.name}")
print(sorted(set(payloads.PAYLOAD_TYPES) - known))
"""


def test_importing_the_package_registers_every_event_type():
    # A new process, since this one has imported the modules by other roads.
    missing = subprocess.run([sys.executable, "-c", COMPARE], capture_output=True, text=True, check=True)
    assert missing.stdout.strip() == "[]"
