"""The exceptions of languages, of concurrency libraries and of our own API, which any agent may raise."""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import ErrorRule, Framework
from otel_trajectory.dialects.stops import CANCELLED, MAX_COST, MAX_SECONDS, MAX_STEPS, MAX_TOKENS

FRAMEWORK = Framework(
    packages=("builtins", "asyncio", "concurrent", "trio", "starlette", "java", "otel_trajectory"),
    errors=(
        ErrorRule("KeyboardInterrupt", CANCELLED),
        ErrorRule("GeneratorExit", CANCELLED),
        ErrorRule("InterruptedError", CANCELLED),
        ErrorRule("CancelledError", CANCELLED),
        ErrorRule("Cancelled", CANCELLED),  # Trio
        ErrorRule("ClientDisconnect", CANCELLED),  # Starlette
        ErrorRule("AbortError", CANCELLED),  # JavaScript
        ErrorRule("InterruptedException", CANCELLED),  # Java
        ErrorRule("BudgetExhausted", MAX_TOKENS, r".* tokens\.$"),
        ErrorRule("BudgetExhausted", MAX_COST, r".* US dollars\.$"),
        ErrorRule("BudgetExhausted", MAX_SECONDS, r".* seconds\.$"),
        ErrorRule("BudgetExhausted", MAX_STEPS),
    ),
)
