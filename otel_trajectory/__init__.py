"""Turn OpenTelemetry spans into agent trajectories: the goal, every step, and why the run stopped."""

import lazy_loader

# This library lives in other people's processes, so nothing in `__init__.pyi` is imported until it is used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
