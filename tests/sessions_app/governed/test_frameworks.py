"""The adapters, in the real frameworks, with a model that is scripted over HTTP."""

import asyncio
import json
import os

import pytest

from sessions_app.governed.client.correx_agent import Correx, Denied
from tests.sessions_app.governed.asking import editing, rule
from tests.support import accounts
from tests.support.model import call, say
from tests.support.services import free_port

POLICY = (
    rule("allow", agent="billing", tool="refund")
    + rule("ask", tool="refund", when="arguments.amount > 100")
    + rule("deny", tool="refund", when="arguments.amount > 1000", reason="Too much for an agent.")
)
ASKED = {"messages": [("user", "Work.")]}


def chat_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="scripted", base_url=url, api_key="made-up", streaming=True)


def with_langchain(correx, url, refund):
    from langchain.agents import create_agent

    create_agent(chat_model(url), [refund], middleware=[correx.langchain()]).invoke(ASKED)


def with_langgraph(correx, url, refund):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model, graph = chat_model(url).bind_tools([refund]), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([refund], **correx.langgraph()))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    asyncio.run(graph.compile().ainvoke(ASKED))


def with_pydantic_ai(correx, url, refund):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        async with AsyncOpenAI(base_url=url, api_key="made-up") as client:
            model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, tools=[refund], capabilities=[correx.pydantic_ai()])
            async with agent.run_stream("Work.") as result:
                await result.get_output()

    asyncio.run(run())


def with_openai_agents(correx, url, refund, *, handed_off=False):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool, handoff
    from openai import AsyncOpenAI

    async def run():
        async with AsyncOpenAI(base_url=url, api_key="made-up") as client:
            agent = Agent("billing", tools=[function_tool(refund)])
            agent = correx.openai_agents(Agent("desk", handoffs=[handoff(agent)]) if handed_off else agent)
            config = RunConfig(OpenAIChatCompletionsModel("scripted", client), tracing_disabled=True)
            async for _ in Runner.run_streamed(agent.clone(), "Work.", run_config=config).stream_events():
                pass

    asyncio.run(run())


@pytest.fixture(scope="module")
def server(shared_server):
    shared_server.home.write("policy.toml", POLICY)
    shared_server.dev = accounts.agent_token("dev", "operator")
    shared_server.lead = shared_server.client("lead", "approver", "auditor")
    return shared_server


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """The frameworks would pick up this machine's keys, proxies and tracing."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI", "LANGCHAIN", "LANGSMITH")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
def refund():
    def refund(amount: int) -> str:
        """Pay a customer back."""
        paid.append(amount)
        return f"Paid {amount}."

    refund.paid = paid = []
    return refund


@pytest.mark.parametrize("run", [with_langchain, with_langgraph, with_pydantic_ai, with_openai_agents])
def test_a_framework_is_allowed_denied_edited_and_blocked(server, model, refund, run):
    correx = Correx(server.url, server.dev, agent="billing", deadline=30)
    model.script(*(call("refund", amount=amount) for amount in (20, 9000, 500, 600)))

    def then_lose_the_server(request):
        correx.url = f"http://127.0.0.1:{free_port()}"
        model.script(say("Done."))
        return call("refund", amount=30)

    model.respond_with(then_lose_the_server)
    with editing(server.lead, lambda asked: {"amount": 50 if asked["amount"] == 500 else 60.5}):
        run(correx, f"{model.url}/v1", refund)

    told = [json.dumps(each["content"]) for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    assert refund.paid == [20, 50]
    assert "Too much for an agent." in told[1]
    assert ("Paid 50." in told[2], "Edited and approved by lead." in told[2]) == (True, True)
    assert "cannot be reached" in told[4]
    session = server.lead.get("/sessions").json()["results"][0]
    log = server.lead.get(f"/sessions/{session['id']}/events").text
    assert ("Paid 20." in log, "Paid 50." in log, "deviated" in log) == (True, True, False)


def test_an_openai_agents_handoffs_are_governed_and_its_hosted_tools_refused(server, model, refund):
    from agents import Agent, RunContextWrapper, WebSearchTool

    correx = Correx(server.url, server.dev, agent="billing", deadline=30)
    model.script(
        call("transfer_to_billing"), call("refund", amount=9000), call("refund", amount=1), say("Done.")
    )
    with_openai_agents(correx, f"{model.url}/v1", refund, handed_off=True)
    assert refund.paid == [1]

    searcher = correx.openai_agents(Agent("searcher", tools=[WebSearchTool()]))
    with pytest.raises(TypeError, match="allow_ungoverned"):
        asyncio.run(searcher.get_all_tools(RunContextWrapper(None)))


def test_the_plain_client_asks_reports_and_ends(server):
    correx = Correx(server.url, server.dev, agent="billing", session="nightly")
    with pytest.raises(Denied, match="Too much"):
        correx.ask("refund", {"amount": 9000})
    first = correx.ask("refund", {"amount": 1}, reason="It was broken.")
    correx.report(first, {"rows": [float("nan")] * 60_000})

    async def fail():
        second = await correx.aask("refund", {"amount": 2})
        await correx.areport(second, error="The bank is closed.")
        await correx.aend()
        return second

    calls = [first, asyncio.run(fail())]
    assert [correx.request(f"/calls/{each.id}")["outcome"] for each in calls] == ["succeeded", "failed"]
    assert server.lead.get("/sessions").json()["results"][0]["status"] == "completed"
