"""OpenTelemetry traces, made from the log after the fact, so that running a session pays nothing for them."""
