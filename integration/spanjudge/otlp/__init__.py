"""OpenTelemetry's wire format, OTLP."""
