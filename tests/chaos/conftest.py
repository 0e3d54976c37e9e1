from collections import Counter

import pytest

pytest.register_assert_rewrite("tests.chaos.cluster", "tests.chaos.promises")


def pytest_terminal_summary(terminalreporter):
    """Add up the runs that passed, which may have been in several processes."""
    faults, work, runs = Counter(), Counter(), 0
    for report in terminalreporter.stats.get("passed", ()):
        if "faults" in (figures := dict(report.user_properties)):
            faults.update(figures["faults"])
            work.update(figures["work"])
            runs += 1
    if runs:
        terminalreporter.section(f"{faults.total():,} faults in {runs} chaos runs that kept every promise")
        for name, count in (*faults.most_common(), *work.items()):
            terminalreporter.line(f"{count:7,}  {name.replace('_', ' ')}")
