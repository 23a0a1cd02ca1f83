"""Rules for passwords that only their position gives away: in commands, login calls and credential files."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import literals, looks
from otel_trajectory.redaction.rules.base import (
    BLANK,
    START,
    SensitiveValue,
    StructureRule,
    skip_over,
    text_before,
)
from otel_trajectory.redaction.rules.vocabulary import Category

_ARGUMENTS = r"(?:[^\n|;&]|\\\n){0,300}?"
_WORD = r"""(?:"[^"\n]{0,200}"|[^\s|;&]{1,200})"""
# Each command, and what leads from it to its password.
_COMMANDS = {
    "mysql|mysqldump|mysqladmin|mariadb|mariadb-dump|7za?|unrar|rar": rf"{_ARGUMENTS} -p(?=\S)",
    "sshpass": " -p ?",
    "(?:docker|podman|az|oc|cf|registry|acr) login|mongo(?:sh|dump|restore)?": f"{_ARGUMENTS} -p +",
    "redis-cli|valkey-cli": f"{_ARGUMENTS} -a +",
    "sqlcmd|bcp|mosquitto_[ps]ub|ipmitool|zip|unzip": f"{_ARGUMENTS} -P ?",
    "ldap(?:search|add|modify|delete|whoami)|add-generic-password": f"{_ARGUMENTS} -w +",
    "create secret": rf"{_ARGUMENTS} --from-literal[= ](?!user)[\w.-]+=",
    "curl|lftp": rf"{_ARGUMENTS} -u(?:\w+:| \w+,)",
    "ssh-keygen": f"{_ARGUMENTS} -[NP] +",
    "openssl": f"{_ARGUMENTS} (?:-k +|pass:)",
    "smbclient|rpcclient": rf"{_ARGUMENTS} -U ?['\"]?[\w\\/.-]+%",
    "xfreerdp|wfreerdp|signtool|cmdkey|schtasks|psexec": f"{_ARGUMENTS} [/-](?i:r?p|pass)[: ]",
    "secret set|kv put": f"{_ARGUMENTS} (?:--value[ =]|value=)",
    "net use": rf"{_ARGUMENTS} /(?i:user):\S+ (?![/*])",
    "nmcli": rf"{_ARGUMENTS} (?:password|[\w.-]+\.psk) ",
    "mc alias set": rf"(?: {_WORD}){{3}} ",
    "sqlplus|expdp|impdp": r"(?: -\w+)* \w+/(?=[^\s@]+@)",
    "htpasswd": rf"(?: -\w+)*? -\w*b\w*(?: -\w+)*(?: {_WORD}){{1,2}} (?!-)",
    "net user|add_user|change_password|wpa_passphrase": rf" {_WORD} (?![/*])",
    "vault login|ConvertTo-SecureString": " (?:-String |-AsPlainText )?(?!-)",
    r"(?i:identified(?: with \w+)? by)": r"(?:(?<=BY) (?:PASSWORD )?| (?=['\"]))",
}
_PIPED = re.compile(r"""\b(?:echo|printf)(?: -n)? (["']?)([^\n|]{1,200})\1 ?\Z""")
# Calls that take a user's name and then a password, and calls that take a password or a key somewhere.
_LOGIN = r"[Ll]og_?[Ii]n|[Ss]ign_?[Ii]n(?:With\w+)?|[Aa]uth(?:enticate)?|Credentials?|_pw_set|WiFi\.begin"
_TAKES_A_SECRET = (
    r"getConnection|FTP|_connect|PDO|bind_s|create_(?:super)?user|jwt\.(?:sign|encode|decode|verify)"
    r"|bcrypt\.\w+|Fernet|createHmac|hmac\.new"
)
_NEXT_STRING = re.compile(r"""(?:\{[^{}]*\}|[^\n(){}"']|(?<=,)\s+)*?(?=b?\\*["'])""")
_MAX_ARGUMENTS = 5
_WITH_A_SLASH = re.compile(r"[\w-]+/[\w-]+")
_PLAIN_PASSWORD = re.compile(r"[\w!#%&*+@^-]{8,}")
_HAS_NO_PASSWORD = re.compile(
    r"\b(?:mkdir|cp|install|grep|git|mvn|gradlew?|cargo|dotnet|wget|tsc|pytest)\b.*\Z"
)
_BEFORE_A_HOST = re.compile(r"\w:([^\s:]+)@(?:tcp|unix)\(\Z|thin:\w+/(\S+)@\Z")
_SIGNING_ALGORITHM = re.compile(r"[A-Z]S\d+|EdDSA|none")
# A command that shows a file of credentials, and a line of one: a few fields, of which the last is secret.
_SHOWS_CREDENTIALS = (
    r"(?:cat|type|less|head|tail) [^\s\\]*(?:passw|secrets|userlist|credentials|tokens?\b)[^\s\\]*\r?"
)
_SOURCE_FILE = re.compile(r"\.(?:py|[jt]sx?|go|rs|rb|java|php|c|h|cpp|cs|md|sh|log|csv)\s*\Z")
_CREDENTIAL_LINE = re.compile(
    r"""(?:#.{0,200}|(?:[^\s=(){}:]{1,100}+(?::|[ \t]{1,40}+)){0,5}?"""
    r""""?(?P<last>[^\s:"]{6,200}+)"?(?:[ \t]+\*)?)(?:\r?\n|\Z)"""
)


def _secret(text: str, start: int, end: int, category: Category = "secret") -> Iterator[SensitiveValue]:
    if looks.fits(category, text[start:end]):
        yield SensitiveValue(start, end, "secret")


def _after_command(lead: str, text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    if match := re.compile(lead).match(text, end - 1):
        window = text[match.end() : match.end() + 400]
        value = literals.literal_at(window, 0)
        length = len(window[: value.end].rpartition("@")[0]) if match[0].endswith("/") else value.end
        first, last = match.end() + value.start, match.end() + length
        # These commands take the password itself, so what looks like a relative path is none.
        if _WITH_A_SLASH.fullmatch(text, first, last):
            yield SensitiveValue(first, last, "secret")
        else:
            yield from _secret(text, first, last)


def _piped(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """What is echoed into a command that reads a password."""
    if echoed := _PIPED.search(before := text_before(text, start, 220)):
        user = echoed[2].find(":") + 1 if text.endswith("chpasswd", 0, end) else 0
        first = start - len(before) + echoed.start(2)
        yield from _secret(text, first + user, first + len(echoed[2].rstrip()))


def _call(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """The last string of `login("ana", "…")`, and any argument of such a call that looks like a password."""
    window, position = text[end : end + 600], 0
    strings: list[literals.Literal] = []
    while (lead := _NEXT_STRING.match(window, position)) and (
        string := literals.quoted_at(window, lead.end())
    ):
        if not lead[0].rstrip().endswith("="):  # a keyword speaks for itself
            strings.append(string)
        position = string.after
    is_login = re.search(_LOGIN, text[start:end]) is not None
    for number, string in enumerate(strings[:_MAX_ARGUMENTS]):
        value = window[string.start : string.end]
        is_first = not window[: string.start].strip("b\\\"' \n")
        is_key = "jwt." in text[start:end] and number == 0 and not is_first
        if (is_login and number == 1 and len(strings) == 2) or (
            is_key and not _SIGNING_ALGORITHM.fullmatch(value)
        ):
            yield from _secret(text, end + string.start, end + string.end)
        elif not (is_login and is_first) and not re.search(r"://|@\w+\.|\A\w+[:=].", value):
            yield from _secret(text, end + string.start, end + string.end, "maybe_secret")


def _after_user(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """A flag of any command that, beside the one before it, can hardly be anything but a password."""
    value = literals.literal_at(text[end : end + 400], 0)
    yield from _secret(text, end + value.start, end + value.end, "maybe_secret")


def _after_any_flag(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """`-p` of an unknown command is as often a port or a project, so the value must be a strong password."""
    value = literals.literal_at(window := text[end : end + 400], 0)
    word = window[value.start : value.end]
    is_strong = _PLAIN_PASSWORD.fullmatch(word) and looks.character_classes(word) >= 3
    if is_strong and not _HAS_NO_PASSWORD.search(text_before(text, start, 80)):
        yield from _secret(text, end + value.start, end + value.end, "maybe_secret")


def _in_connection_string(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """Go's `user:password@tcp(host)`, and Oracle's `thin:user/password@host`."""
    if password := _BEFORE_A_HOST.search(text, max(0, end - 200), end):
        yield from _secret(text, *password.span(password.lastindex or 0))


def _last_field(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    value = literals.word_at(text[end : end + 4000], 0, whole=True)
    yield from _secret(text, end, end + value.end, "secret" if text[end - 1] == ":" else "maybe_secret")


def _credential_file(text: str, start: int, end: int) -> Iterator[SensitiveValue]:
    """The last field of each line of a file whose name says that it holds credentials."""
    if _SOURCE_FILE.search(text, start, end):
        return
    while line := _CREDENTIAL_LINE.match(text, end):
        if line["last"] and "=" not in line["last"].rstrip("="):
            yield from _secret(text, *line.span("last"), "maybe_secret")
        end = line.end()
    yield skip_over(start, end)


RULES = (
    StructureRule(rf"{START}{_SHOWS_CREDENTIALS}(?:\n|\\+[rn])", _credential_file),
    *(
        StructureRule(f"{START}(?:{command}) ", functools.partial(_after_command, lead))
        for command, lead in _COMMANDS.items()
    ),
    StructureRule(
        r"\| ?(?:sudo -S|(?:sudo )?chpasswd|passwd --stdin"
        r"|\w+(?: \w+)? (?:login|secrets? (?:create|put|set)) )",
        _piped,
    ),
    StructureRule(rf"(?:{_LOGIN}|{_TAKES_A_SECRET})(?: ?= ?)?\(", _call),
    StructureRule(
        rf"{START}(?:(?i:login|creds|credentials)(?::| is| are) [\w.@-]+ ?/ ?|sessionid=|\.sid=)", _last_field
    ),
    StructureRule(r" -u [\w.@-]+ -p | -[ax] (?:SHA|MD5|AES|DES)[\d-]* -[AX] ", _after_user),
    StructureRule(r" -(?:[pP]|pw) ", _after_any_flag),
    StructureRule(r"@(?:tcp|unix)\(|thin:\w+/[^\s@]+@", _in_connection_string),
    # A line of .pgpass, and one of a cookie jar.
    StructureRule(r"[a-z\d*]:(?:[56]43\d|\*):(?:[A-Za-z_][\w-]*|\*):[A-Za-z_][\w.-]*:", _last_field),
    StructureRule(rf"(?:TRUE|FALSE){BLANK}\d+{BLANK}[\w.-]+{BLANK}", _last_field),
)
