"""The detector behind `slow_detectors="presidio"`, which finds people's names in free prose."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Iterator
from typing import Any

from otel_trajectory.errors import ConfigurationError

_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm")
# spaCy refuses a million characters, and needs memory in proportion well before that.
_PASSAGE = re.compile(r".{1,20000}(?:\n|\Z)|.{1,20000}\s|.{1,20000}", re.DOTALL)
# The model takes ids and code for people, so only capitalised words are believed.
_NAME_WORD = re.compile(r"(?<![\w./\\-])(?![a-z])[^\W\d_]+(?:['’-][^\W\d_]{2,})*(?![\w(/]|\.\w)")


class PresidioDetector:
    """Presidio with the best English spaCy model that is installed, which is loaded on first use.

    Raises `ConfigurationError` at once if either is missing. Presidio would download a model unasked.
    """

    def __init__(self) -> None:
        self._model = next(filter(importlib.util.find_spec, _MODELS), None)
        if not (self._model and importlib.util.find_spec("presidio_analyzer")):
            raise ConfigurationError(
                "The detector 'presidio' needs Presidio and an English spaCy model: "
                "pip install 'otel-trajectory[presidio]' && python -m spacy download en_core_web_lg"
            )

    def __call__(self, text: str) -> Iterator[tuple[int, int, str]]:
        for passage in _PASSAGE.finditer(text):
            if _NAME_WORD.search(passage[0]):
                for person in _analyzer(self._model).analyze(passage[0], language="en", entities=["PERSON"]):
                    # Word by word, as the values of personal fields are, so that both have one pseudonym.
                    for word in _NAME_WORD.finditer(passage[0], person.start, person.end + 2):
                        if word.end() <= person.end:
                            yield passage.start() + word.start(), passage.start() + word.end(), "person_name"


@functools.cache
def _analyzer(model: str) -> Any:
    from presidio_analyzer import AnalyzerEngine, RecognizerRegistry
    from presidio_analyzer.nlp_engine import SpacyNlpEngine
    from presidio_analyzer.predefined_recognizers import SpacyRecognizer

    engine = SpacyNlpEngine([{"lang_code": "en", "model_name": model}])
    return AnalyzerEngine(RecognizerRegistry([SpacyRecognizer()]), engine)
