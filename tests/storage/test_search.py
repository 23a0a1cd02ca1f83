"""The index of ids, and the look at undecoded records, never hide what decoding every run would find."""

import json
import pickle
import re
import sqlite3
import unicodedata
from contextlib import closing
from random import Random
from urllib.parse import quote

import pytest

from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.record import Record, ToolCall
from otel_trajectory.retention.erase import erase, holding_values, targets
from otel_trajectory.storage import normalising
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.folder import DATABASE_FILE
from otel_trajectory.storage.ids import IdQuery
from otel_trajectory.storage.sqlite import id_index
from otel_trajectory.storage.sqlite.signatures import Block
from otel_trajectory.storage.tables import Chunk
from otel_trajectory.store import finder, scanning
from otel_trajectory.store.removal import Removal
from otel_trajectory.store.search import Prefilter, ValueSearch
from otel_trajectory.store.text_search import TextSearch
from support.engines import sqlite_only

VALUES = (
    lambda random: f"cus_{random.randrange(10**4, 10**5)}",
    lambda random: f"ORD-{random.randrange(10**7)}",
    lambda random: random.randbytes(8).hex(),
    lambda random: "-".join(random.randbytes(size).hex() for size in (4, 2, 2, 6)),
    lambda random: "".join(random.choices("abcxyzNRT0189", k=12)),
    lambda random: f"{random.choice(['ana', 'bo_li', 'josé'])}{random.randrange(99)}@example.com",
    lambda random: f"+44 7700 9{random.randrange(10**5):05}",
    lambda random: random.choice(["4111 1111 1111 1111", "5555555555554444"]),
    lambda random: f"Straße {random.randrange(10**4)}",
    lambda random: random.choice(["José O'Neill", "王小明", "Йоана Ёлкина", "no-such-text", "A-5"]),
)
SPELLINGS = (
    str,
    str.upper,
    json.dumps,
    quote,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.replace(" ", "\n"),
    lambda text: text.replace(" ", "\u00a0").replace("-", "\u2011").replace("'", "’"),
    lambda text: f"exports/all_{text}-v2.json",
    lambda text: f"{text[:5]}\u00ad{text[5:]}",
    lambda text: f"{text[:4]}\x1b[1;31m{text[4:]}",
    lambda text: "".join(f"&#{ord(each)};" for each in text),
    lambda text: "".join(f"\\u{ord(each):04x}" for each in text),
    lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    lambda text: "".join(
        chr(ord(each) + 0xFEE0) if each.isalnum() and each.isascii() else each for each in text
    ),
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(id_index, "BLOCK_CHUNKS", 12)
    monkeypatch.setattr(id_index, "MAX_COLUMNS", 48)


def tool_record(random, run_id, result):
    ids = random.randbytes(16).hex(), random.randbytes(8).hex()
    return Record("tool", *ids, start=10**18, end=10**18, run_id=run_id, call=ToolCall("look"), result=result)


def add_runs(store, random, run_ids):
    """Runs that each hold a value in some spelling, of which half have passed the redactor."""
    records, values = [], []
    for run_id in run_ids:
        values.append(text := random.choice(VALUES)(random))
        for spell in random.choices(SPELLINGS, k=random.choice([1, 1, 2])):
            text = spell(text)
        before, after = (random.randbytes(random.choice([0, 9, 900])).hex(" ", 3) for _ in range(2))
        text = f"{before}\n{text} {after}"
        record = tool_record(random, run_id, random.choice([text, {"rows": [text]}, json.dumps([text])]))
        records += store.redactor.records([record]) if random.random() < 0.5 else [record]
        values += [record.span_id] * (random.random() < 0.2)
    store.append(records)
    return values


def test_they_find_exactly_what_decoding_every_run_finds(store, request):
    random, on_sqlite = Random(7), "sqlite" in request.node.name
    run_ids, values, hits, indexed = [], [], 0, 0
    for round_ in range(3 if on_sqlite else 1):
        run_ids += (new := [f"run-{round_}-{number}" for number in range(40)])
        values += add_runs(store, random, new)
        store.index_ids()
        store.remove(*map(Removal, random.sample(run_ids, 10) + run_ids[-3:]))
        stored = {run_id: list(map(json_of, chunks)) for run_id, chunks in store.chunks(run_ids)}
        for value in random.sample(values, 24):
            value = value[random.choice([0, 0, 2]) :] if len(value) > 8 else value
            search = ValueSearch(store.redactor, value, whole_words=False)
            found = {
                id_: [o for each in texts for o in search.occurrences(each)] for id_, texts in stored.items()
            }
            expected = {run_id for run_id, some in found.items() if some}
            assert {
                id_ for id_, texts in stored.items() if any(map(Prefilter([search]).finds_any, texts))
            } == expected, value
            likely = scanning.candidates(store.database, [search])
            assert likely is None or (expected <= likely and len(likely) < len(expected) + 20), value
            hits, indexed = hits + bool(expected), indexed + (likely is not None)
            if on_sqlite:
                assert expected <= {run.run_id for run in store.summaries(RunFilter(search=value))}, value
                whole = {run_id for run_id, some in found.items() if any(each.is_whole for each in some)}
                assert set(holding_values(store, [value.strip()]).run_ids) == whole, value
    assert min(hits, indexed) > (36 if on_sqlite else 12)


def test_a_phone_number_with_no_country_code_is_looked_up_as_that_of_every_country(store):
    said = {"theirs": "call +44 20 7946 0958"} | {
        f"other-{n}": f"call +44 20 7946 01{n}" for n in range(10, 40)
    }
    for name, text in said.items():
        store.append(store.redactor.records([tool_record(Random(name), name, text)]))
    store.index_ids()
    search = ValueSearch(store.redactor, "020 7946 0958", whole_words=False)

    assert len(search.terms()) > 300
    assert scanning.candidates(store.database, [search]) == {"theirs"}


def test_every_character_that_is_left_as_it_stands_hides_no_letter_or_digit():
    characters = [chr(code) for code in range(0x80, 0x20000) if not 0xD800 <= code < 0xE000]
    is_not_plain = re.compile(normalising._NOT_PLAIN.replace("[[:xdigit:]]", "[0-9a-f]").encode()).search
    for character in characters:
        folded = normalising.without_accents(character)
        if not is_not_plain(character.encode()):
            assert folded == character or re.fullmatch(r"[\W_]+", folded), hex(ord(character))
        if not character.isspace() and unicodedata.normalize("NFKC", character).casefold() != character:
            again = normalising.without_accents(normalising.normalised(character))
            assert re.findall(r"[^\W_]", again.casefold()) == re.findall(r"[^\W_]", folded.casefold()), hex(
                ord(character)
            )


@sqlite_only
class TestInAFolder:
    @staticmethod
    def reads(store, term):
        return [chunk.home for chunk in store.database.chunks_with(IdQuery(frozenset([term])))]

    @staticmethod
    def fill(store, count=24):
        random = Random(1)
        texts = (f"order 77{number:03}123456 {random.randbytes(800).hex()}" for number in range(count))
        store.append([tool_record(random, f"run-{number}", text) for number, text in enumerate(texts)])
        store.index_ids()

    def test_only_the_run_with_an_id_is_read_and_no_bit_of_it_is_left_once_erased(self, store, store_folder):
        def bits():
            with closing(sqlite3.connect(store_folder / DATABASE_FILE)) as connection:
                pages = connection.execute("SELECT bits FROM id_pages ORDER BY id").fetchall()
            return b"".join(page for (page,) in pages)

        self.fill(store)
        assert self.reads(store, b"77005123456") == ["run-5"]
        before = bits()
        erase(store, targets(store, ["run-5"]), "id", lambda: None)
        assert bits() == bytes(byte & ~32 if place % 4 == 0 else byte for place, byte in enumerate(before))
        assert bits() != before
        assert before[:128] not in (store_folder / DATABASE_FILE).read_bytes()
        assert self.reads(store, b"77006123456") == ["run-6"]

    def test_a_vacuum_voids_the_index_until_it_is_made_again(self, store, store_folder):
        self.fill(store)
        with closing(sqlite3.connect(store_folder / DATABASE_FILE)) as connection:
            connection.execute("VACUUM")
        assert len(self.reads(store, b"77005123456")) == 24
        store.index_ids()
        assert self.reads(store, b"77005123456") == ["run-5"]

    def test_a_block_is_not_stored_if_a_run_was_erased_while_it_was_made(self, store, monkeypatch):
        make_block, added = Block.of, []

        def make_and_erase(chunks):
            block = make_block(chunks)
            store.remove(Removal("run-5"))
            return block

        monkeypatch.setattr(Block, "of", make_and_erase)
        monkeypatch.setattr(id_index, "_write_bits", lambda *arguments: added.append(arguments))
        self.fill(store, 12)
        assert not added

    def test_another_keys_runs_are_reported_from_within_a_block(self, store, open_database):
        other = open_database(key="the key of another fleet")
        other.append(other.redactor.records([tool_record(Random(2), "theirs", "ana@example.com")]))
        self.fill(store)
        assert holding_values(store, ["ana@example.com"])[:2] == ([], ["theirs"])

    def test_a_common_id_and_the_start_of_a_trace_id_are_found(self, store, monkeypatch):
        store.append([unnamed := tool_record(Random(2), None, "")])
        self.fill(store)
        assert [run.run_id for run in store.page(RunFilter(search=unnamed.trace_id[:9]))] == [
            unnamed.trace_id
        ]
        monkeypatch.setattr(finder, "_MAX_CANDIDATES", 5)
        assert store.count(RunFilter(search="123456")) == 24

    def test_the_groups_of_a_phone_number_are_not_words_of_their_own(self, store):
        said = {"whole": "call +44 7700 900123", "apart": "900123 of 7700, and +44"}
        store.append([tool_record(Random(name), name, text) for name, text in said.items()])
        assert [run.run_id for run in store.page(RunFilter(search="+44 7700 900123"))] == ["whole"]
        assert store.count(RunFilter(search="7700 900123")) == 2

    def test_a_damaged_chunk_stops_neither_the_index_nor_the_removal_of_others(self, store):
        store.database.put(Chunk("damaged", "key", "", body=b"not zstd"))
        self.fill(store, 23)
        assert store.remove(Removal("run-0")) == ["run-0"]
        assert self.reads(store, b"77005123456") == ["run-5"]

    def test_a_search_can_be_given_to_another_process(self, store):
        self.fill(store, 1)
        search = pickle.loads(pickle.dumps(TextSearch(store.redactor, "order 77000")))
        assert search.find("run-0", dict(store.chunks(["run-0"]))["run-0"])
