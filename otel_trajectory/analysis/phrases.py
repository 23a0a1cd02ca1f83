"""Keyword tests on messages, errors and tool names, in English and Chinese.

That a text lacks these words means something only if it `is_readable`.
"""

from __future__ import annotations

import functools
import re


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


def any_of(*patterns: str) -> re.Pattern[str]:
    """One case-insensitive pattern from several alternatives."""
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\d_\u4e00-\u9fff]{2,}")
_NOT_PROSE = re.compile(r"```.*?```|`[^`\n]*`|https?://\S+|\[\w+:\w+:\w+\]|\b[A-Z]{2,}\b", re.DOTALL)
_KANA = re.compile("[\u3041-\u30fa]")
# Words and endings that are common in English and rare in the other languages of its alphabet.
_ENGLISH = any_of(
    "the|and|you|your|it|its|this|that|these|with|have|are|not|been|from|there|they|were|what|which|when",
    r"where|how|would|could|should|shall|can|any|my|now|yes|please|thanks|done|found|help",
    r"\w{4,}(?:ed|ly|ful)|\w+thing",
)
# These count half, as each is a word of another language too.
_ALSO_ENGLISH = vocabulary("is was has had of to in on for at by be will all")
_LAST_LATIN_LETTER = "\u024f"
_SAMPLE_LENGTH = 2000
_MIN_WORDS_TO_TELL = 8

_NOTHING_FOUND = any_of(
    r"\b(?:found|finds?|returned|there (?:are|is|were|was)|ha(?:s|ve)|shows?|see) "
    r"(?:no|nothing|none|zero|0)\b",
    r"\b(?:no|zero|0) (?:\w+ ){0,6}?(?:results?|match(?:es)?|records?|hits|data|information|found|exists?)\b",
    r"(?:\b(?:could|did|was|do|does))?(?: ?\bnot|n['’]t|\bunable to|\bcannot) (?:be |able to )?"
    r"(?:find|found|locate|exist|turn up|have any)",
    r"\b(?:nothing|none) (?:\w+ ){0,2}?(?:found|match|relevant|came|turned|to report)",
    r"\bcame (?:up|back) empty",
    r"^\W{0,4}(?:no (?!problem|worries)\w+(?: \w+){0,4}|nothing|none|null|\[\]|\{\})[.\"']{0,4}$|: ?\[\]\}$",
    "(?:没有?|未能?|无法)(?:找|查询?|搜索?|检索)到|(?:没有|未)发现|[找查搜]不到|不存在|查无",
    "(?:没有|暂无|无)(?:任何|相关|匹配|符合|结果|记录|数据)",
)
_ABSENCE = any_of(
    r"not.?found|no such|does ?n.t exist|no (?:results?|match)|\b404\b|KeyError", "不存在|[找查]不到|未找到"
)
_TROUBLE = any_of(
    r"(?<!no )(?<!without )(?<!any )(?<!\b0 )"
    r"\b(?:\w{0,30}(?:error|exception)|fail|problem|trouble|difficult)",
    r"\ban issue|\bissues? (?:with|while|when|in)\b|went wrong|\bfixed|rate.limit|time[sd]?[ -]?out",
    r"unavailable|unreachable|unsuccessful|outage|\b(?:is|was|are|were|be) (?:down|offline)",
    r"\b(?:unable|cannot|denied|declined|rejected|refused|blocked|invalid|insufficient|not enough)",
    r"\b(?:could|can|did)(?: not|n?['’]t)|(?:\bnot|n['’]t) (?:able|respond|work|reachable|possible)",
    "失败|错误|出错|报错|异常|无法|未能|不能|没能|未成功|超时|不可用|故障|拒绝|不足|修复",
)
_REGRET = any_of(
    r"unfortunately|\bhowever\b|\binstead\b|sorry,? but",
    r"(?:\bnot|n['’]t) (?!hesitate|worry|forget|need |have to)",
    "遗憾|但是|尚未",
)
_ASIDE = any_of(
    r"\b(?:if|should you|in case)\b[^.,;:!?\n]{0,200}",
    "(?:如果|如有|若有?)[^，。；！？\n]{0,100}",
    r"\b(?:sorry|apolog\w+) for (?:the|any) (?:trouble|difficult\w+)",
)
_FIXED = any_of(r"\bfixed(?: (?!but |and )\w+){0,4}", "已?修复")
_EXHAUSTIVE = re.compile(
    r"(?i)\b(?:only|(?<!that is )(?<!that's )all(?! set| done)|every|none|no other"
    r"|most|least|best|worst|(?:cheap|low|high|larg|small"
    r"|earli|lat|new|old|near|fast|short|long|bigg|clos)est)\b|最|唯一|所有|全部"
)
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\x00-\x7f]{2}")
_READING_VERBS = vocabulary(
    "get list search find read lookup look fetch query check view show describe retrieve 查询 获取 搜索 查找"
)
_ACTING_VERBS = vocabulary(
    "write edit create update delete remove apply patch replace insert save set add put post send "
    "submit book place cancel refund charge pay transfer deploy commit push merge install run "
    "exec execute bash shell test tests pytest build click type 创建 修改 删除 发送 提交 取消 退款 支付"
)


@functools.lru_cache(maxsize=16)
def is_readable(text: str, task: str | None) -> bool:
    """Whether a text is English or Chinese. One too short to tell is read together with the task."""
    words = _prose_words(text)
    if len(words) < _MIN_WORDS_TO_TELL and not _is_in_another_script(text, words):
        words += _prose_words(task or "")[: 3 * _MIN_WORDS_TO_TELL]
    if _is_in_another_script(text, words):
        return False
    sure = sum(len(word) == 1 or bool(_ENGLISH.fullmatch(word)) for word in words)  # a Chinese word is 1 long
    likely = sum(word in _ALSO_ENGLISH for word in words)
    return sure + likely / 2 >= len(words) / 8


def _prose_words(text: str) -> list[str]:
    return _WORD.findall(_NOT_PROSE.sub(" ", text[:_SAMPLE_LENGTH]).lower())


def _is_in_another_script(text: str, words: list[str]) -> bool:
    foreign = sum(len(word) > 1 and min(word) > _LAST_LATIN_LETTER for word in words)
    return foreign > len(words) / 8 or len(_KANA.findall(text, 0, _SAMPLE_LENGTH)) > len(words) / 8


def says_nothing_found(text: str) -> bool:
    return bool(_NOTHING_FOUND.search(text))


def is_absence(error: str) -> bool:
    """Whether an error only says that the thing is not there, which is an answer and not an outage."""
    return bool(_ABSENCE.search(error))


@functools.lru_cache(maxsize=16)  # called once for each claim of a message
def admits_trouble(text: str) -> bool:
    """Whether a message says that something went wrong. "I could not find any" does not."""
    return bool(_TROUBLE.search(_NOTHING_FOUND.sub(" ", _ASIDE.sub(" ", text))))


def stops_short_of_success(text: str) -> bool:
    """Whether a message reports a failure, an empty result or a caveat. "I fixed the error" does not."""
    text = _FIXED.sub(" ", text)
    return admits_trouble(text) or says_nothing_found(text) or bool(_REGRET.search(_ASIDE.sub(" ", text)))


def claims_to_be_exhaustive(text: str) -> bool:
    """Whether a message says "the cheapest" or "all", which only a look at everything can show."""
    return bool(_EXHAUSTIVE.search(text)) or says_nothing_found(text)


@functools.lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """The words of `cancelOrder`, `cancel_order` or `取消订单`, in lower case."""
    return tuple(word.lower() for word in _NAME_WORD.findall(name))


@functools.lru_cache(maxsize=4096)
def sounds_like_an_act(tool: str) -> bool:
    """Whether a tool's name says that it changes or runs something."""
    verbs = [word for word in name_words(tool) if word in _READING_VERBS or word in _ACTING_VERBS]
    if len(verbs) > 1 and verbs[0] in ("run", "exec", "execute"):  # `run_query` only reads
        del verbs[0]
    return bool(verbs) and verbs[0] in _ACTING_VERBS
