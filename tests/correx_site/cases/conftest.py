import textwrap

import pytest

from correx_site.cases import reports, suite


@pytest.fixture
def played(home):
    """Run cases of the workflow `job`, and give what is reported of each: nothing, if it passed."""

    def play(*cases):
        paths = []
        for number, case in enumerate(map(textwrap.dedent, cases)):
            text = case if case.startswith("#") else f'workflow = "job"\n{case}'
            paths.append(home.write(f"tests/{number}.toml", text))
        return [textwrap.dedent(reports.as_text(report).partition("\n")[2]) for report in suite.run(paths)]

    return play
