"""Every patch of the OpenTelemetry SDK and of the host process, and every use of their private parts.

These modules take callbacks, and know nothing of runs.
"""
