"""Decodes and encodes telemetry: OTLP, Jaeger JSON and the objects of the SDK."""
