"""The `Store` that users open: a folder, ClickHouse or a server."""
