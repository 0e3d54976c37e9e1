"""LangGraph with `durability="sync"`, and a saver for each thread."""

import itertools
import sqlite3
import threading
import time
from functools import partial
from typing import TypedDict
from uuid import uuid4

import psycopg
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.tools import tool
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from psycopg.rows import dict_row

from tests.benchmarks.contestants import STEPS, add_one, ask_model, kilobyte


class Count(TypedDict):
    n: int


def chain(*nodes):
    graph = StateGraph(Count).add_sequence([(f"step_{index}", node) for index, node in enumerate(nodes)])
    return graph.add_edge(START, "step_0")


class Intending(MessagesState):
    intent: str


def agent_graph(model_url, records_intents):
    def model(state):
        return {"messages": [ask_model(model_url, convert_to_openai_messages(state["messages"]))]}

    graph = StateGraph(Intending).add_node("model", model).add_node("tools", ToolNode([add_one]))
    first = {"model": "model", "tools": "tools"}
    for effect in first if records_intents else ():
        first[effect] = f"before_{effect}"
        graph.add_node(first[effect], lambda state, effect=effect: {"intent": effect})
        graph.add_edge(first[effect], effect)
    graph.add_conditional_edges("model", tools_condition, {"tools": first["tools"], END: END})
    return graph.add_edge(START, first["model"]).add_edge("tools", first["model"])


def new_thread():
    return {"configurable": {"thread_id": str(uuid4())}, "recursion_limit": 100_000}


class Contestant:
    conversation = MessagesState

    def __init__(self, folder, url, model_url):
        self.model_url = model_url
        self.folder, self.url, self.local = folder, url, threading.local()
        self.database_file = folder / "langgraph.sqlite3"
        self.saver().setup()
        self.asking = chain(lambda state: {"n": interrupt("Go?")}, self._after).compile(
            checkpointer=self.saver()
        )

    def saver(self):
        if self.url:
            return PostgresSaver(
                psycopg.connect(self.url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
            )
        connection = sqlite3.connect(self.database_file, check_same_thread=False, timeout=60)
        connection.execute("PRAGMA synchronous=FULL")
        return SqliteSaver(connection)

    def session(self):
        self.tools(records_intents=False)

    def tools(self, records_intents):
        step = [lambda state: {"n": state["n"]}] * records_intents + [
            lambda state: {"n": add_one(state["n"])}
        ]
        assert self._invoke(("tools", records_intents), lambda: chain(*step * STEPS), {"n": 0}) == {
            "n": STEPS
        }

    def agent(self, records_intents):
        build = partial(agent_graph, self.model_url, records_intents)
        ended = self._invoke(("agent", records_intents), build, {"messages": [("user", "Count.")]})
        assert len(ended["messages"]) == 2 * STEPS + 2

    def _invoke(self, key, build, state):
        kept = vars(self.local)
        if "saver" not in kept:
            kept["saver"] = self.saver()
        if key not in kept:
            kept[key] = build().compile(checkpointer=kept["saver"])
        return kept[key].invoke(state, new_thread(), durability="sync")

    def _after(self, state):
        self.next_step_at = time.perf_counter()

    def approval(self):
        thread = new_thread()
        self.asking.invoke({"n": 0}, thread, durability="sync")
        # It has no commit of an approval apart from going on, so the time runs from the call.
        approved_at = time.perf_counter()
        self.asking.invoke(Command(resume=1), thread, durability="sync")
        return self.next_step_at - approved_at

    def turns(self, count, model_config):
        """Seconds for each turn. Its model is a function, so all of that is LangGraph's own time."""
        began = []

        @tool
        def read_file(path: str) -> str:
            """Read a file."""
            return (self.folder / path).read_text()

        def model(state):
            began.append(time.perf_counter())
            turn = len(began)
            calls = [{"name": "read_file", "args": {"path": f"{turn}.txt"}, "id": f"call_{turn}"}]
            return {
                "messages": [AIMessage(kilobyte(f"said {turn}"), tool_calls=calls if turn <= count else [])]
            }

        for turn in range(1, count + 1):
            (self.folder / f"{turn}.txt").write_text(kilobyte(f"read {turn}"))
        graph = (
            StateGraph(self.conversation).add_node("model", model).add_node("tools", ToolNode([read_file]))
        )
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
            "tools", "model"
        )
        agent = graph.compile(checkpointer=self.saver())
        agent.invoke({"messages": [("user", "Read.")]}, new_thread(), durability="sync")
        return [later - earlier for earlier, later in itertools.pairwise(began)]
