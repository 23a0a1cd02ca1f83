"""The OTLP receiver, the JSON API and the viewer."""
