"""Rules for credentials that have a known format: API keys, private keys, JWTs and passwords in URLs."""

from __future__ import annotations

import base64
import re

from otel_trajectory.redaction.rules import base
from otel_trajectory.redaction.rules.base import BLANK, QUOTE, SPACE, START, Rule, SensitiveValue
from otel_trajectory.redaction.rules.names import is_placeholder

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

# The body cannot hold `--`, so that a search never runs past the next header.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:-?[^-])*-----END [A-Z0-9 ]*-----"
    r"|(?:\s+[A-Za-z-]+: [\w ,.-]+)*(?:\s*[A-Za-z0-9+/=]{16,})+(?:\r?\n[A-Za-z0-9+/=]+)?)?"
)

# A password may have a slash that should have been escaped, but a number and a slash are a port and a path.
_URL_PASSWORD = r"""://[^\s:/?#"'\\\[]*:(?:[^\s/"\x00]+|[^\s/"@\d\x00][^\s"@\x00]*)@"""
_BEFORE_A_PASSWORD = (
    r"IDENTIFIED BY |sshpass -p ?|mysql(?:dump)?(?: -[hu] ?[\w.-]+)+ -p"
    r"|docker login(?: [\w.@/:=-]+){0,4} -p |redis-cli(?: -[hpn] [\w.-]+)* -a "
)


def _private_key(text: bytes, start: int, end: int) -> SensitiveValue | None:
    only_header = text.find(b"-----", start + 5) + 5 == end
    return None if only_header else SensitiveValue(start, end, "private_key")


def _sk_key(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """Tell a key of the many services that copy OpenAI's prefix from a slug such as `sk-learn-examples`."""
    start = text.index(b"sk-", start)
    is_slug = re.fullmatch(rb"sk(?:[-_](?:[a-z]{1,15}|\d{1,4}))+", text[start:end])
    return None if is_slug else SensitiveValue(start, end, "api_key")


def _aws_secret(text: bytes, start: int, end: int) -> SensitiveValue | None:
    """An AWS secret key has no prefix, so it is looked for right after its key id."""
    secret = _AWS_SECRET.search(text[end : end + 120])
    return SensitiveValue(end + secret.start(), end + secret.end(), "secret") if secret else None


def _next_value(text: bytes, start: int, end: int) -> SensitiveValue | None:
    start, end, *_ = base.value_bounds(text, end)
    value = text[start:end].decode(errors="replace")
    return None if is_placeholder(value) else SensitiveValue(start, end, "secret")


def _scheme_credential(text: bytes, start: int, end: int) -> SensitiveValue | None:
    scheme, value = text[start:end].rstrip(b".").split()[-2:]
    if scheme.lower() == b"basic":
        try:
            found = ":" in (pair := base64.b64decode(value + b"==").decode()) and pair.isprintable()
        except ValueError:
            found = False
    else:
        found = len(value) >= 20 or re.search(rb"\d", value) is not None
    if not found or is_placeholder(value.decode()):
        return None
    start = text.rindex(value, start, end)
    return SensitiveValue(start, start + len(value), "secret")


def _password_after_user(text: bytes, start: int, end: int) -> SensitiveValue | None:
    if text.startswith(b"://", start):
        start, end = start + 3, end - 1
    start = text.index(b":", start) + 1
    value = text[start:end].decode(errors="replace")
    is_user_and_group = value.isdigit() and text[start - 2 : start - 1].isdigit()  # docker run -u 1000:1000
    return None if is_user_and_group or is_placeholder(value) else SensitiveValue(start, end, "secret")


RULES = (
    Rule(_PRIVATE_KEY, _private_key),
    Rule("|".join(_PROVIDER_KEYS), base.whole_match("api_key")),
    Rule(rf"{START}sk-{_URLSAFE}{{16,}}", _sk_key),
    Rule(rf"eyJ{_URLSAFE}{{8,}}\.{_URLSAFE}{{2,}}(?:\.{_URLSAFE}+){{0,3}}", base.whole_match("jwt")),
    Rule(rf"(?i:bearer){BLANK}+[\w~+/-][\w.~+/-]{{5,}}=*", _scheme_credential),
    # Base64 is no word, which keeps "basic economy" off the slow path.
    Rule(rf"(?i:basic){BLANK}+{_ALNUM}[a-z]*[A-Z0-9][A-Za-z0-9+/]{{2,}}=*", _scheme_credential),
    Rule(_AWS_KEY_ID, _aws_secret),
    Rule(_BEFORE_A_PASSWORD, _next_value),
    Rule(_URL_PASSWORD, _password_after_user),
    Rule(rf"""{SPACE}(?:-u|--user)(?:=|{BLANK}+)(?:{QUOTE})?[\w.@-]+:[^\s"'\\\x00]+""", _password_after_user),
)
