import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sessions_app.tracing.otlp import Sender
from sessions_app.tracing.spans import Parent, parent_in
from tests.support.model import call, say
from tests.support.server import Server
from tests.support.services import free_port, wait_until
from tests.support.sessions import Hosted, save_workflow

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver:
    """An OTLP receiver over HTTP. Its port is known before it listens."""

    def __init__(self):
        self.port, self.bodies, self._server = free_port(), [], None
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    def listen(self):
        bodies = self.bodies

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def batches(self):
        return [
            each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    @property
    def spans(self):
        return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent_id):
        below = {span.span_id: span for span in self.spans if span.parent_span_id == parent_id}
        in_order = sorted(below.values(), key=lambda span: span.start_time_unix_nano)
        return [(span.name, *self.tree(span.span_id)) for span in in_order]


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


def test_a_family_is_one_trace_through_a_kill_and_a_receiver_that_was_down(home, model, receiver):
    home.write("config.toml", model.config(model="traced"))
    save_workflow(home, '[stages.fan]\nkind = "workflow"\nworkflow = "child"')
    save_workflow(
        home, '[stages.work]\nkind = "agent"\nprompt = "PRIVATE"\ntools = ["write_file"]', id="child"
    )
    model.script(call("write_file", path="PRIVATE.txt", content="PRIVATE"), say("PRIVATE"))

    with Server(home, env=receiver.variables) as server:
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
        reply = server.client("operator", "operator").post(
            "/sessions", json={"workflow_id": "job"}, headers=headers
        )
        session = Hosted(UUID(reply.json()["id"]))
        child = wait_until(lambda: session.children)[0].wait_for("waiting")
        receiver.listen()
        wait_until(lambda: receiver.named("chat traced"))
        server.kill()
        server.start()
        child.decide()
        wait_until(lambda: receiver.named("invoke_workflow job"))

    turn = ("chat traced",)
    work = ("stage work", turn, ("wait for a person",), ("execute_tool write_file",), turn)
    assert receiver.tree(bytes.fromhex(CALLER)) == [
        ("invoke_workflow job", ("stage fan", ("invoke_workflow child", work)))
    ]
    assert {span.trace_id.hex() for span in receiver.spans} == {TRACE}
    chat = attributes(receiver.named("chat traced")[0])
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.provider.name"]) == (10, "openai")
    assert chat["correx.provider"] != "openai"
    assert attributes(receiver.named("wait for a person")[0])["correx.approval.status"] == "approved"
    assert attributes(receiver.batches[0].resource)["service.name"] == "correx"
    assert not any(b"PRIVATE" in body for body in receiver.bodies)


def test_two_processes_send_each_span_once_and_heed_the_callers_sampling(postgres_home, receiver):
    stage = '[stages.read]\nkind = "tool"\ntool = "read_file"\nargs = { path = "PRIVATE.txt" }'
    save_workflow(postgres_home, stage)
    receiver.listen()
    variables = receiver.variables | {"OTEL_SERVICE_NAME": "staging"}

    with Server(postgres_home, env=variables) as server, Server(postgres_home, "--no-worker", env=variables):
        client, body = server.client("operator", "operator"), {"workflow_id": "job"}
        unsampled = client.post("/sessions", json=body, headers={"traceparent": f"00-{TRACE}-{CALLER}-00"})
        Hosted(UUID(unsampled.json()["id"])).wait_for("failed")
        session = Hosted(
            UUID(client.post("/sessions", json=body, headers={"traceparent": "junk"}).json()["id"])
        )
        session.wait_for("failed")
        (session.workspace / "PRIVATE.txt").write_text("PRIVATE")
        session.resume().wait_for("completed")
        wait_until(lambda: len(receiver.named("invoke_workflow job")) == 2)

    failed, resumed = receiver.named("invoke_workflow job")
    assert {span.trace_id.hex() for span in receiver.spans} == {session.row.id.hex}
    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans)
    assert (failed.status.code, resumed.status.code) == (failed.status.STATUS_CODE_ERROR, 0)
    assert receiver.tree(resumed.span_id) == [("stage read", ("execute_tool read_file",))]
    assert attributes(receiver.batches[0].resource)["service.name"] == "staging"
    assert not any(b"PRIVATE" in body for body in receiver.bodies)


@pytest.mark.parametrize("ratio", [0.1, 0.5, 0.8])
def test_a_sampling_ratio_keeps_that_share_of_sessions(monkeypatch, ratio):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", str(ratio))
    sender, bits = Sender(), random.Random(0).getrandbits

    kept = [sender.samples(Parent(UUID(int=bits(128), version=4).int)) for _ in range(1000)]

    assert sum(kept) / len(kept) == pytest.approx(ratio, abs=0.05)


@pytest.mark.parametrize(
    "header", ["", f"00-{'0' * 32}-{CALLER}-01", f"ff-{TRACE}-{CALLER}-01", f"00-{TRACE}-01"]
)
def test_a_malformed_traceparent_is_ignored(header):
    assert parent_in(header) is None
    assert parent_in(f"00-{TRACE}-{CALLER}-01") == Parent(int(TRACE, 16), int(CALLER, 16), is_sampled=True)
