"""Traces of runs: their events in a file, and their spans in OpenTelemetry."""

from remit.sinks.jsonlines import JsonLines
from remit.sinks.otel import OpenTelemetry

__all__ = ["JsonLines", "OpenTelemetry"]
