"""Replaces images, audio and files with their type, size and digest, which tell two apart."""

from __future__ import annotations

import binascii
import hashlib
import re
from collections.abc import Mapping
from typing import Any

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.+=-]{1,40}){0,4}?;base64,([A-Za-z0-9+/]+={0,2})")
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]+={0,2}\n?")
# How PNG, JPEG, GIF, PDF and RIFF files begin, in base64.
_SIGNATURES = {
    "iVBOR": "image/png",
    "/9j/4": "image/jpeg",
    "R0lGO": "image/gif",
    "JVBER": "application/pdf",
    "UklGR": "application/x-riff",
}
_DATA_KEYS = ("data", "content", "base64", "blob", "bytes", "image")

TYPE_KEYS = frozenset({"mime_type", "mimeType", "media_type", "mediaType"})
MIN_LENGTH = 64
"""Text shorter than this is not searched for media."""


def describe(data: bytes, media_type: str | None = None) -> str:
    digest = hashlib.sha256(data).hexdigest()[:16]
    return f"[{media_type or 'application/octet-stream'}, {len(data)} bytes, sha256:{digest}]"


def without_media(text: str) -> str:
    """The text with each data URL described instead, or a description if it is a whole file in base64."""
    if len(text) < MIN_LENGTH:
        return text
    if (media_type := _SIGNATURES.get(text[:5])) and _BASE64.fullmatch(text):
        return _describe_base64(text, media_type)
    if ";" in text and ";base64," in text:
        return _DATA_URL.sub(lambda url: _describe_base64(url[2], url[1]), text)
    return text


def inline_media(holder: Mapping[str, Any]) -> str | None:
    """The description of an object that holds a media type and its data, in any provider's spelling."""
    media_type = next((holder[key] for key in sorted(TYPE_KEYS) if isinstance(holder.get(key), str)), None)
    if media_type is None or "/" not in media_type or media_type.startswith("text/"):
        return None
    for key in _DATA_KEYS:
        data = holder.get(key)
        if isinstance(data, bytes):
            return describe(data, media_type)
        if isinstance(data, str) and _BASE64.fullmatch(data):
            return _describe_base64(data, media_type)
    return None


def describe_part(part: Mapping[str, Any]) -> str:
    """The text for a message part that is not text: its data described, or else its address or type."""
    holders = [part, *(value for value in part.values() if isinstance(value, dict))]
    for holder in holders:
        if described := inline_media(holder):
            return described
    kind = part.get("modality") or part.get("type") or "media"
    for holder in holders:
        for key in ("url", "uri", "image_url", "file_uri", "file_id", "file_data", *_DATA_KEYS):
            if isinstance(value := holder.get(key), str | bytes):
                return _describe_source(value, str(kind), is_data=key in _DATA_KEYS)
    return f"[{kind}]"


def _describe_source(source: str | bytes, kind: str, is_data: bool) -> str:
    if isinstance(source, bytes):
        return describe(source, kind)
    if url := _DATA_URL.match(source):
        return _describe_base64(url[2], url[1])
    if is_data and _BASE64.fullmatch(source):
        return _describe_base64(source, kind)
    return f"[{kind}, {source}]"


def _describe_base64(encoded: str, media_type: str) -> str:
    try:
        data = binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/") + "==")
    except ValueError:  # cut short by a length limit
        data = encoded.encode()
    return describe(data, media_type)
