import re
from pathlib import Path

from events_app.payloads.attribution import _LAYERS
from tests.support.model import say
from tests.support.sessions import start

MANUAL = (Path(__file__).parents[3] / "docs/agents.md").read_text()


def test_the_budget_example_runs(home, model):
    home.write("config.toml", model.config(prices={"input": 1, "output": 2}))
    home.write("workflows/bounded.toml", re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    model.script(say("Done."))

    state = start("bounded").run().state

    assert (state.status, state.budgets[0].turns) == ("completed", 60)


def test_the_table_of_failures_gives_every_reason_its_layer():
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", MANUAL.partition("## Failures")[2], re.MULTILINE)

    assert {reason: layer for layer, reasons in rows for reason in re.findall(r"`(\w+)`", reasons)} == _LAYERS
