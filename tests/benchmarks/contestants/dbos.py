"""DBOS with its polling turned down to 10 ms and, on SQLite, the write-ahead log that the others have."""

import json
import sqlite3
import threading
import time
from contextlib import closing

from dbos import DBOS

from tests.benchmarks.contestants import STEPS, add_one, ask_model

waiting, went_on = threading.Event(), threading.Event()
times = {}


call_tool, call_model = DBOS.step()(add_one), DBOS.step()(ask_model)


@DBOS.step()
def record_intent(effect):
    return effect


@DBOS.step()
def after():
    times["next_step"] = time.perf_counter()
    went_on.set()


@DBOS.workflow()
def count(records_intents):
    n = 0
    for _ in range(STEPS):
        if records_intents:
            record_intent({"tool": "add_one", "n": n})
        n = call_tool(n)
    return n


@DBOS.workflow()
def converse(model_url, records_intents):
    messages = [{"role": "user", "content": "Count."}]
    while True:
        if records_intents:
            record_intent({"model": "m"})
        messages.append(reply := call_model(model_url, messages))
        if not reply["tool_calls"]:
            return len(messages)
        for call in reply["tool_calls"]:
            if records_intents:
                record_intent(call)
            result = call_tool(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})


@DBOS.workflow()
def ask():
    waiting.set()
    DBOS.recv(timeout_seconds=60)
    after()


class Contestant:
    def __init__(self, folder, url, model_url):
        self.model_url = model_url
        path = folder / "dbos.sqlite3"
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        config = {
            "name": "benchmark",
            "system_database_url": url or f"sqlite:///{path}",
            "log_level": "ERROR",
        }
        DBOS(config=config | {"notification_listener_polling_interval_sec": 0.01, "sys_db_pool_size": 24})
        DBOS.launch()

    def session(self):
        assert count(False) == STEPS

    def tools(self, records_intents):
        assert count(records_intents) == STEPS

    def agent(self, records_intents):
        assert converse(self.model_url, records_intents) == 2 * STEPS + 2

    def approval(self):
        waiting.clear()
        went_on.clear()
        handle = DBOS.start_workflow(ask)
        waiting.wait()
        # Let it reach its wait, as it would have long before a person answered.
        time.sleep(0.03)
        DBOS.send(handle.workflow_id, "approved")
        approved_at = time.perf_counter()
        went_on.wait()
        handle.get_result()
        return max(times["next_step"] - approved_at, 0)

    def close(self):
        DBOS.destroy()
