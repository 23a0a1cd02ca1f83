"""Misses and false hits of the built-in redaction rules.

    python -m benchmarks.redaction_quality [--tau-bench FILE] [--faker] [--list FILE]

The generated values come from our own generators, so they show that the layouts we know of are handled in
every setting. `--faker` takes values from the Faker package, whose layouts we did not choose.
`--list` scores a file of JSON lines alone. Each has a `kind`, a `content`, and the `secrets` in it that must
go; with none, the content must stay whole.
"""

from __future__ import annotations

import argparse
import io
import json
import re
import sys
import sysconfig
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

from otel_trajectory.importers.files import read_file
from otel_trajectory.model.record import PSEUDONYM, Record
from otel_trajectory.model.span import Batch
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from support import secrets  # noqa: E402

TRIALS = 200
FAKER_LOCALES = ("en_US", "en_GB", "de_DE", "fr_FR", "zh_CN")
# Far looser than the real rule, so that it can count what that one missed.
ANY_ADDRESS = re.compile(r"[^\s\"\\/]+@[^\s\"\\/]+\.[A-Za-z]+")

redactor = Redactor(b"the key of this benchmark", Settings())
random = Random(20270102)


def report(name: str, wrong: Iterable[bool]) -> None:
    results = list(wrong)
    print(f"  {name:<34}{sum(results):>6,} of {len(results):>7,}  {sum(results) / len(results):7.2%}")


def is_missed(value: str, place: Callable[[str], str]) -> bool:
    """Any piece of the value that is left counts as a miss: the text must be as with a bare pseudonym."""
    return unescaped(PSEUDONYM.sub("X", redactor.text(place(value)))) != unescaped(place("X"))


def unescaped(text: str) -> str:
    return re.sub(r"\\u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), text)


def generated() -> None:
    places = secrets.SETTINGS.values()
    print("Misses, generated values in each of", len(places), "settings")
    for kind, make in secrets.SHAPED.items():
        report(kind, (is_missed(make(random), place) for place in places for _ in range(TRIALS)))
    passwords = ((s, secrets.password(random)) for s in secrets.PASSWORD_SETTINGS for _ in range(TRIALS))
    report("password", (any(p in redactor.text(s.format(v)) for p in (v[:5], v[-6:])) for s, v in passwords))
    print("False hits, generated evidence")
    for kind, make in secrets.EVIDENCE.items():
        report(kind, map(is_altered, (place(make(random)) for place in places for _ in range(TRIALS))))
    for length in (10, 11, 12, 16, 18):
        numbers = (str(random.randrange(10 ** (length - 1), 10**length)) for _ in range(5000))
        report(f"unnamed number, {length} digits", map(is_altered, numbers))


def is_altered(text: str) -> bool:
    return redactor.text(text) != text


def from_faker() -> None:
    from faker import Faker

    Faker.seed(1)
    print("Misses, Faker's values in prose")
    sources = [(locale, "phone_number") for locale in FAKER_LOCALES]
    sources += [("en_US", "credit_card_number"), ("en_US", "ssn"), ("zh_CN", "ssn"), ("de_DE", "email")]
    sources += [("de_DE", "iban"), ("en_GB", "iban"), ("en_US", "name"), ("en_US", "street_address")]
    for locale, provider in sources:
        make = getattr(Faker(locale), provider)
        values = [make().partition("x")[0] if provider == "phone_number" else make() for _ in range(1000)]
        report(f"{provider}, {locale}", (is_missed(value, secrets.SETTINGS["prose"]) for value in values))
        if provider == "phone_number":
            report("  after `phone:`", (is_missed(value, "phone: {}".format) for value in values))
    make = Faker().password
    report("password, in quotes", (is_missed(make(), 'password="{}"'.format) for _ in range(1000)))
    report("password, bare", (is_missed(make(), "password={} next".format) for _ in range(1000)))


def from_list(path: Path) -> None:
    """Each case is redacted as a tool's result in a run of its own."""
    misses: dict[str, list[bool]] = {}
    altered: dict[str, list[bool]] = {}
    for number, line in enumerate(path.read_bytes().splitlines()):
        case = json.loads(line)
        [record] = redactor.records([Record("tool", str(number), "", result=case["content"])])
        if case["secrets"]:
            left = [survives(str(value), case["content"], record.result) for value in case["secrets"]]
            misses.setdefault(case["kind"], []).extend(left)
        else:
            altered.setdefault(case["kind"], []).append(record.result != case["content"])
    for title, results in (("Values missed", misses), ("Harmless texts altered", altered)):
        print(title)
        for kind, wrong in results.items():
            report(kind, wrong)
        report("all", chain.from_iterable(results.values()))


def survives(value: str, content: Any, redacted: Any) -> bool:
    """Whether a substantial part is left where the value was: half of it, or eight characters in a row."""
    before, after = ("\n".join(strings(each, numbers=True)) for each in (content, redacted))
    elsewhere, after = before.replace(value, "\0"), PSEUDONYM.sub("\0", after)
    size = min(len(value), 8, max(4, (len(value) + 1) // 2))
    parts = {value[start : start + size] for start in range(len(value) - size + 1)}
    return before == after or any(after.count(part) > elsewhere.count(part) for part in parts)


def real(name: str, texts: Iterable[str], *, plant: bool = True) -> None:
    """What is removed from real text, and whether a value planted at a random space in it is."""
    removed: Counter[str] = Counter()
    size = addresses_left = 0
    misses = []
    for text in texts:
        redacted = redactor.text(text)
        size += len(text)
        removed.update(match["kind"] for match in PSEUDONYM.finditer(redacted))
        addresses_left += len(ANY_ADDRESS.findall(redacted)) if plant and "@" in redacted else 0
        if plant and (space := text.find(" ", random.randrange(len(text) + 1))) > 0:
            value = random.choice(list(secrets.SHAPED.values()))(random)
            misses.append(secrets.telltale(value) in redactor.text(f"{text[:space]} {value}{text[space:]}"))
    print(f"{name}: {size / 1e6:.1f} MB; removed {dict(removed) or 'nothing'}")
    if plant:
        print(f"  things like addresses left: {addresses_left}")
        report("planted values missed", misses)


def strings(value: Any, *, numbers: bool = False) -> Iterator[str]:
    if isinstance(value, str) or (numbers and isinstance(value, int)):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item, numbers=numbers)


def corpus_batches() -> Iterator[Batch]:
    with tarfile.open(ROOT / "tests" / "corpus" / "cases.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(".otlp.jsonl") and (file := archive.extractfile(member)):
                yield from read_file(io.BytesIO(file.read()))


def corpus_texts() -> Iterator[str]:
    for batch in corpus_batches():
        for span in batch.spans:
            yield json.dumps(dict(span.attributes), default=repr)
            yield from strings([span.name, span.status_message, [e.attributes for e in span.events]])
        yield from strings([[log.body, log.attributes] for log in batch.logs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tau-bench", type=Path, help="tau-bench's gpt-4o-airline.json")
    parser.add_argument("--faker", action="store_true", help="needs the faker package")
    parser.add_argument("--list", type=Path, help="a file of cases, which is scored alone")
    arguments = parser.parse_args()
    if arguments.list:
        from_list(arguments.list)
        return
    generated()
    if arguments.faker:
        from_faker()
    real("Framework corpus", corpus_texts())
    if arguments.tau_bench:
        runs = json.loads(arguments.tau_bench.read_text("utf-8"))
        real("tau-bench", strings([run["traj"] for run in runs]))
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    real("Python's own top-level modules", (path.read_text("utf-8") for path in modules), plant=False)


if __name__ == "__main__":
    main()
