from tests.support.sessions import save_workflow, start


def run_agent(home, config, *, tools=("write_file",), prompt="Go.", files=None):
    """Advance a one-agent workflow until it ends or waits for a person."""
    home.write("config.toml", config)
    stage = f"""
        [stages.work]
        kind = "agent"
        prompt = "{prompt}"
        tools = {list(tools)}
        max_turns = 3
        retry = {{ attempts = 2, backoff = "0.01s" }}
    """
    save_workflow(home, stage)
    session = start()
    for name, text in (files or {}).items():
        (session.workspace / name).write_text(text)
    return session.run()
