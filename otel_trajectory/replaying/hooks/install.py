"""Installs each hook once its library is imported, which may be before the first replay or during any.

Frameworks attach their own hooks to an agent or a run, and a replay sees neither. So each module here wraps
the one place that every tool call passes. The wrappers stay, since work may outlive its replay.
"""

from __future__ import annotations

import functools

import wrapt

# For each hook, the module that it wraps.
_HOOKS = {
    "httpx": "http:hook_httpx",
    "httpx2": "http:hook_httpx",
    "http.client": "http:hook_http_client",
    "aiohttp": "http:hook_aiohttp",
    "google.genai": "http:hook_google_genai",
    "pydantic_ai": "pydantic_ai:hook",
    "langchain_core.tools.base": "langchain:hook",
    "agents": "openai_agents:hook",
    "google.adk.plugins.plugin_manager": "google_adk:hook",
    "strands": "strands:hook",
    "mcp.client.session": "mcp:hook",
}


@functools.cache
def install_hooks() -> None:
    for module, hook in _HOOKS.items():
        wrapt.register_post_import_hook(f"{__package__}.{hook}", module)
