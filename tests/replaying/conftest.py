from support.recording import recording  # noqa: F401
from support.replaying import nothing_has_run  # noqa: F401
