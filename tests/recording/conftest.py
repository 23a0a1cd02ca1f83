from support.recording import recording  # noqa: F401
