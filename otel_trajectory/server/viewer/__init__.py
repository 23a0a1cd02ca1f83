"""The web viewer: pages rendered on the server from the same queries as the command line."""
