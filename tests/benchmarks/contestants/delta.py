"""LangGraph with its beta `DeltaChannel`, which stores changes, and a snapshot now and then."""

from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer

from tests.benchmarks.contestants import langgraph


class Conversation(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Contestant(langgraph.Contestant):
    conversation = Conversation
