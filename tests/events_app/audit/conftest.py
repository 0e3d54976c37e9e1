from uuid import uuid4

import pytest

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.payloads.chat import MessageAnswered


@pytest.fixture
def streams():
    """Call it for three streams of three events: ids 1-3, 4-6 and 7-9. Each second event has an artifact."""

    def write():
        made = [uuid4() for _ in range(3)]
        for stream in made:
            texts = ["first", f"{stream} é " * 40, "last"]
            store.append(stream, [MessageAnswered(text=text) for text in texts], actor=SYSTEM, after=0)
        return made

    return write
