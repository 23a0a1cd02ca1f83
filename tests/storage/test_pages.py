"""What is deleted from a folder leaves no byte in its database, which is not rewritten for that."""

import re
import sqlite3
from contextlib import closing
from random import Random

from otel_trajectory.settings import load_settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.folder import DATABASE_FILE
from otel_trajectory.storage.sqlite import engine, pages
from otel_trajectory.storage.tables import Chunk, Hold
from support.store_files import contents_of


def test_no_copy_of_a_deleted_row_is_left_in_a_page_that_was_rebalanced(store_folder):
    random, stored, deleted = Random(3), {}, set()
    with closing(Database(load_settings())) as database, closing(Database(load_settings())) as other:

        def left_behind():
            found = {
                mark for content in contents_of(store_folder) for mark in re.findall(rb"<\w{8}>", content)
            }
            return {mark.decode() for mark in found} & deleted

        was_needed = False
        for _ in range(4):
            for _ in range(600):
                mark = f"<{random.getrandbits(32):08x}>"
                text = mark * random.choice([1, 3, 20, 90, 600])
                stored[mark] = Hold(mark, "", text[:300]), Chunk(mark, "", "", body=text.encode())
            other.put(*(row for rows in stored.values() for row in rows))
            deleted.update(leaving := random.sample(sorted(stored), len(stored) // 2))
            other.delete(*(row for mark in leaving for row in stored.pop(mark)))
            database.scrub(thorough=False)
            was_needed |= bool(left_behind())
            size = (store_folder / DATABASE_FILE).stat().st_size
            database.scrub(thorough=True)
            assert (left_behind(), (store_folder / DATABASE_FILE).stat().st_size) == (set(), size)

        assert was_needed
        assert sorted(other.find(Hold)) == sorted(hold for hold, _ in stored.values())
    with closing(sqlite3.connect(store_folder / DATABASE_FILE)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_pages_that_others_write_during_the_look_are_cleared_too(store_folder, monkeypatch):
    random = Random(4)
    with closing(Database(load_settings())) as database, closing(Database(load_settings())) as other:

        def churn():
            holds = [Hold(random.randbytes(4).hex(), "", "x" * random.choice([9, 300])) for _ in range(900)]
            other.put(*holds)
            other.delete(*holds[::2])

        def look_while_others_write(data, page_size):
            found = pages.pages_with_leftovers(data, page_size)
            churn()
            return found

        churn()
        monkeypatch.setattr(engine, "pages_with_leftovers", look_while_others_write)
        database.scrub(thorough=True)
        assert len(other.find(Hold)) == 900
    assert pages.pages_with_leftovers((store_folder / DATABASE_FILE).read_bytes(), 4096) == []
