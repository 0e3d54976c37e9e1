"""Hands spans to OpenTelemetry's own exporter, which reads the standard `OTEL_*` variables."""

import hashlib
import os
from collections.abc import Sequence
from datetime import datetime

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from sessions_app.tracing.spans import Parent, Span

_SCOPE = InstrumentationScope("correx")


class Sender:
    def __init__(self) -> None:
        self.seconds_between_batches = float(os.environ.get("OTEL_BSP_SCHEDULE_DELAY") or 5000) / 1000
        self._exporter = _exporter()
        self._resource = Resource.create({"service.name": "correx"}).merge(OTELResourceDetector().detect())
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler

    def samples(self, parent: Parent) -> bool:
        caller = trace.NonRecordingSpan(_context(parent, parent.span_id or trace.INVALID_SPAN_ID))
        drawn = parent.trace_id
        if parent.span_id is None:
            # It is a session's id. A ratio is judged by the very bits that are the same in every UUID.
            drawn = int.from_bytes(hashlib.sha256(drawn.to_bytes(16)).digest()[:16])
        result = self._sampler.should_sample(trace.set_span_in_context(caller), drawn, "session")
        return result.decision.name == "RECORD_AND_SAMPLE"

    def send(self, spans: Sequence[tuple[Parent, Span]]) -> None:
        batch = [self._readable(parent, span) for parent, span in spans]
        if batch and self._exporter.export(batch) is not SpanExportResult.SUCCESS:
            raise ConnectionError("the OTLP receiver did not take them")

    def _readable(self, parent: Parent, span: Span) -> ReadableSpan:
        return ReadableSpan(
            name=span.name,
            context=_context(parent, span.id),
            parent=_context(parent, span.parent_id) if span.parent_id else None,
            resource=self._resource,
            attributes=span.attributes | ({"error.type": span.error} if span.error else {}),
            kind=trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL,
            status=trace.Status(trace.StatusCode.ERROR if span.error else trace.StatusCode.UNSET),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end or span.start),
            instrumentation_scope=_SCOPE,
        )


def _exporter() -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


def _context(parent: Parent, span_id: int) -> trace.SpanContext:
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if parent.is_sampled else trace.TraceFlags.DEFAULT)
    return trace.SpanContext(parent.trace_id, span_id, is_remote=span_id == parent.span_id, trace_flags=flags)


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
