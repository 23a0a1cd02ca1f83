"""Rules for credentials that have a known format: API keys, private keys, JWTs and passwords in URLs."""

from __future__ import annotations

import base64
import re
from urllib.parse import unquote

from otel_trajectory.redaction.rules import base
from otel_trajectory.redaction.rules.base import BLANK, QUOTE, SPACE, START, Rule, SensitiveValue
from otel_trajectory.redaction.rules.looks import is_generated, is_placeholder

_ALNUM = "[A-Za-z0-9]"
_URLSAFE = "[A-Za-z0-9_-]"

_AWS_KEY_ID = rf"(?:AKIA|{START}ASIA)[A-Z0-9]{{16}}"
_AWS_SECRET = re.compile(rb"(?<![\w+/])(?![0-9a-f]{40})[A-Za-z0-9+/]{40}(?![\w+/=])")

_PROVIDER_KEYS = (
    rf"sk-(?:proj|ant|svcacct|admin|or|lf)-{_URLSAFE}{{16,}}",  # OpenAI, Anthropic, OpenRouter, Langfuse
    rf"sk-{_ALNUM}{{32,}}{_URLSAFE}*",  # OpenAI's older keys, DeepSeek, DashScope, Moonshot
    rf"[sr]k_(?:live|test|prod)_{_ALNUM}{{10,}}",  # Stripe
    r"whsec_[A-Za-z0-9+/=]{24,}",
    _AWS_KEY_ID,
    r"ABSKQmVkcm9ja[A-Za-z0-9+/=]{20,}",  # Bedrock
    rf"{START}AIza{_URLSAFE}{{30,}}",  # Google
    rf"ya29\.[A-Za-z0-9_.-]{{20,}}{_ALNUM}",
    rf"GOCSPX-{_URLSAFE}{{20,}}",
    rf"{START}LTAI{_ALNUM}{{12,20}}\b",  # Alibaba Cloud
    rf"{START}AKID{_ALNUM}{{32}}\b",  # Tencent Cloud
    rf"gh[pousr]_{_ALNUM}{{20,}}",  # GitHub
    r"github_pat_\w{22,}",
    rf"gl(?:pat|rt|dt|ptt)-{_URLSAFE}{{20,}}",  # GitLab
    r"(?:xox[abeoprs]|xapp)-\d[A-Za-z0-9-]{9,}",  # Slack
    r"hooks\.slack\.com/(?:services|workflows)/[A-Za-z0-9/]{24,}",
    rf"discord(?:app)?\.com/api/webhooks/\d+/{_URLSAFE}{{30,}}",
    rf"\d{{8,10}}:AA{_URLSAFE}{{32,}}",  # Telegram
    # Hugging Face, Groq, Replicate, npm, Notion, Shopify, DigitalOcean, Linear, Supabase, Docker
    rf"{START}(?:hf|gsk|r8|npm|ntn|shp(?:at|ss|ca|pa)|do[opr]_v1|lin_api|sbp|dckr_pat)_{_ALNUM}{{26,}}",
    rf"{START}(?:xai|pplx|tvly(?:-dev|-prod)?|csk)-{_ALNUM}{{28,}}",  # xAI, Perplexity, Tavily, Cerebras
    rf"(?:lsv2_(?:pt|sk)_|pcsk_|nvapi-|glsa_|pypi-AgE|hvs\.){_URLSAFE}{{24,}}",  # LangSmith ... Vault
    rf"SG\.{_URLSAFE}{{16,}}\.{_URLSAFE}{{16,}}",  # SendGrid
    rf"{START}(?:SK|dapi|key-)[0-9a-f]{{32}}\b",  # Twilio, Databricks, Mailgun
    r"AGE-SECRET-KEY-1[A-Z0-9]{50,}",
)

_PEM_TITLE = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
PEM_HEADER = f"-----BEGIN {_PEM_TITLE}"
# The body cannot hold `--`, so that a search never runs past the next header.
_WHOLE_PEM = rf"{PEM_HEADER}(?:-?[^-])*-----END [A-Z0-9 ]*-----"
# How keys open in PKCS #1, PKCS #8, SEC 1 and OpenSSH's format, and what precedes one in PuTTY's.
_KEY_OPENING = (
    r"MII[A-Za-z0-9+/]{2}[A-Za-z0-9+/]IBA(?:AK[BC]|DANBgkq)|MHcCAQEEI|MIGHAgEAMBMG|MC4CAQAwBQYDK2V"
    r"|b3BlbnNzaC1rZXktdjE|Private-Lines: \d+"
)
_BASE64 = rb"[A-Za-z0-9+/=]"
# Between two lines of a key there may be quotes, commas and comment signs.
_LINE_BREAK = rb"""[\s"',\\#>*-]{1,80}+(?:\+\s+["'])?"""
# A log puts its own prefix before each line.
_LOGGED_LINE = rb"\r?\n[^\n]{1,160}?[ :|\]]%b{60,}+" % _BASE64
_KEY_LINES = re.compile(
    rb"(?:\s+[A-Za-z-]+: [\w ,.-]+)*+(?:(?:%b)?%b{16,}+|%b)++(?:\r?\n%b++(?![ :]))?"
    % (_LINE_BREAK, _BASE64, _LOGGED_LINE, _BASE64)
)
_KEY_LINES_REVERSED = re.compile(rb"\s*%b*+(?:\s+%b{40,}+)*+" % (_BASE64, _BASE64))
_PASSWORD_HASH = (
    r"(?:\$(?:2[aby]\$\d\d|[156y]|apr1|argon2(?:id|i|d)|scrypt)|pbkdf2_sha\d+\$\d+)\$[\w./+=,$]{19,}[\w./+=]"
)

# A password may have a slash that should have been escaped, but a number and a slash are a port and a path.
_URL_PASSWORD = r"""://[^\s:/?#"'\\\[]*:(?:[^\s/"\x00]+|[^\s/"@\d\x00][^\s"@\x00]*)@"""

_USER_AND_PASSWORD = rf"""{QUOTE}[\w.@-]+:[^\n"'\\\x00]+|[\w.@-]+:[^\s"'\\\x00]+"""


def _whole_pem(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """Code that only names the header and the footer has no base64 between them."""
    return (
        SensitiveValue(start, end, "private_key")
        if re.search(rb"%b{16}" % _BASE64, text[start:end])
        else None
    )


def _key_cut_short(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """The lines of base64 from a header, or from the first bytes of a key, as far as they go."""
    lines = _KEY_LINES.match(text, end if b" " in text[start:end] else start)
    return SensitiveValue(start, lines.end(), "private_key") if lines else None


def _end_of_key(text: bytes, start: int, end: int) -> SensitiveValue | None:
    lines = _KEY_LINES_REVERSED.match(base.text_before(text, start, 8192)[::-1])
    return SensitiveValue(start - lines.end(), end, "private_key") if lines and lines.end() > 20 else None


def _encoded_pem(text: bytes, start: int, end: int) -> SensitiveValue | None:
    title = base64.b64decode(text[start : start + 48])
    return _key_cut_short(text, start, end) if b"PRIVATE" in title else None


def _sk_key(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """Tell a key of the many services that copy OpenAI's prefix from a slug such as `sk-learn-examples`."""
    start = text.index(b"sk-", start)
    is_slug = re.fullmatch(rb"sk(?:[-_](?:[a-z]{1,15}|\d{1,4}))+", text[start:end])
    return None if is_slug else SensitiveValue(start, end, "api_key")


def _aws_secret(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """An AWS secret key has no prefix, so it is looked for right after its key id."""
    secret = _AWS_SECRET.search(text[end : end + 120])
    return SensitiveValue(end + secret.start(), end + secret.end(), "secret") if secret else None


def _scheme_credential(text: bytes, start: int, end: int) -> SensitiveValue | None:
    scheme, value = text[start:end].rstrip(b".").split()[-2:]
    if scheme.lower() == b"basic":
        try:
            found = ":" in (pair := base64.b64decode(value + b"==").decode()) and pair.isprintable()
        except ValueError:
            found = False
    else:
        found = re.search(rb"\d|[a-z][A-Z].{16}", value) is not None
    if not found or is_placeholder(value.decode()):
        return None
    start = text.rindex(value, start, end)
    return SensitiveValue(start, start + len(value), "secret")


def _token_as_user(text: bytes, start: int, end: int) -> SensitiveValue | None:
    start, end = start + len("://"), end - len("@")
    return SensitiveValue(start, end, "secret") if is_generated(text[start:end].decode()) else None


def _password_after_user(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if text.startswith(b"://", start):
        start, end = start + 3, end - 1
    start = text.index(b":", start) + 1
    value = text[start:end].decode(errors="replace")
    is_user_and_group = (
        text.endswith(f" {value}:".encode(), 0, start)
        or (  # docker run -u 1000:1000
            value.isdigit() and text[start - 2 : start - 1].isdigit()
        )
    )
    return (
        None if is_user_and_group or is_placeholder(unquote(value)) else SensitiveValue(start, end, "secret")
    )


RULES = (
    Rule(_WHOLE_PEM, _whole_pem),
    Rule(f"{PEM_HEADER}|{_KEY_OPENING}", _key_cut_short),
    Rule(f"-----END {_PEM_TITLE}", _end_of_key),
    Rule(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]{34}", _encoded_pem),
    Rule("|".join(_PROVIDER_KEYS), base.whole_match("api_key")),
    Rule(rf"{START}sk-{_URLSAFE}{{16,}}", _sk_key),
    Rule(rf"eyJ{_URLSAFE}{{8,}}\.{_URLSAFE}{{2,}}(?:\.{_URLSAFE}+){{0,3}}", base.whole_match("jwt")),
    Rule(rf"(?i:bearer){BLANK}+[\w~+/-][\w.~+/-]{{5,}}=*", _scheme_credential),
    # Base64 is no word, which keeps "basic economy" off the slow path.
    Rule(rf"(?i:basic){BLANK}+{_ALNUM}[a-z]*[A-Z0-9][A-Za-z0-9+/]{{2,}}=*", _scheme_credential),
    Rule(_AWS_KEY_ID, _aws_secret),
    Rule(_PASSWORD_HASH, base.whole_match("secret")),
    Rule(rf"://{_URLSAFE}{{20,}}@", _token_as_user),
    Rule(_URL_PASSWORD, _password_after_user),
    Rule(rf"""{SPACE}(?:-u|--user)(?:=|{BLANK}+)(?:{_USER_AND_PASSWORD})""", _password_after_user),
)
