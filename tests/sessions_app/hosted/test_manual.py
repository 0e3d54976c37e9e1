from tests.support import manual
from tests.support.model import say
from tests.support.sessions import start


def test_the_budget_example_runs(home, model):
    home.write("config.toml", model.config(prices={"input": 1, "output": 2}))
    home.write("workflows/bounded.toml", manual.examples("reference/agents#Budgets", "toml")[0])
    model.script(say("Done."))

    state = start("bounded").run().state

    assert (state.status, state.budgets[0].turns) == ("completed", 60)
