"""The store in a folder: who can read it, its format version, and several processes at once."""

import multiprocessing
import os
import shutil
import sqlite3
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.folder import pseudonym_key
from otel_trajectory.storage.sqlite import engine as sqlite
from otel_trajectory.store.removal import Removal
from support.sample_spans import recorded_run


@pytest.fixture
def sink():
    with closing(open_sink(load_settings())) as opened:
        opened.ingest(Batch(recorded_run("first")))
        yield opened


def run_ids():
    with open_store() as store:
        return {row.run_id for row in store.summaries()}


def test_reading_a_store_that_is_not_there_makes_nothing(store_folder):
    with open_store() as store:
        assert list(store.find(where={"user": "pat@example.com"}, search="x")) == []
    assert not store_folder.exists()


def test_it_is_private_to_its_owner_and_ignored_by_git(sink, store_folder):
    assert run_ids() == {"first"}
    private = [store_folder, *(path for path in store_folder.iterdir() if path.name != ".gitignore")]
    assert [path.name for path in private if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    subprocess.run(["git", "init", "--quiet", store_folder.parent], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=store_folder.parent) == b""


def test_a_folder_of_the_users_own_keeps_its_files_in_git_but_not_ours(store_folder):
    store_folder.mkdir()
    (store_folder / "notes.txt").write_text("mine")
    with closing(open_sink(load_settings())) as opened:
        opened.ingest(Batch(recorded_run("first")))
        assert run_ids() == {"first"}
        subprocess.run(["git", "init", "--quiet", store_folder], check=True)
        status = subprocess.check_output(["git", "status", "--porcelain"], cwd=store_folder)
    assert status == b"?? notes.txt\n"


def test_a_store_from_a_newer_release_is_refused_untouched(sink, store_folder):
    sink.close()
    with closing(sqlite3.connect(store_folder / sqlite.DATABASE_FILE)) as connection:
        connection.execute(f"PRAGMA user_version = {len(sqlite.MIGRATIONS) + 1}")
    before = (store_folder / sqlite.DATABASE_FILE).read_bytes()
    with pytest.raises(ConfigurationError, match="newer otel-trajectory"):
        open_store()
    with pytest.raises(ConfigurationError, match="newer otel-trajectory"):
        sink.ingest(Batch(recorded_run("second")))
    assert (store_folder / sqlite.DATABASE_FILE).read_bytes() == before


def test_a_file_that_is_not_a_store_is_named(store_folder):
    store_folder.mkdir()
    (store_folder / sqlite.DATABASE_FILE).write_text("not a database, though long enough to have a header")
    with pytest.raises(StoreUnavailable, match="not a database"):
        open_store()
    with pytest.raises(ConfigurationError, match="should be a folder"):
        open_store(store_folder / sqlite.DATABASE_FILE)


def test_a_deleted_folder_is_made_again_rather_than_written_into_the_void(sink, store_folder):
    shutil.rmtree(store_folder)
    sink.ingest(Batch(recorded_run("second")))
    assert run_ids() == {"second"}


def test_a_read_only_folder_reads_in_full_and_refuses_changes(sink):
    # Loaded now, since the child may have no right to read the code.
    assert run_ids() == {"first"}

    def read_without_rights(folder):
        if os.getuid() == 0:  # root may write anywhere
            os.setuid(65534)
        with open_store(folder) as store:
            assert [(row.run_id, row.steps) for row in store.page()] == [("unfolded", 3)]
            assert store.get(store.resolve("unf")).answer == "Done."
            for change in (lambda: store.hold("unfolded"), lambda: store.label("unfolded", {"a": 1})):
                with pytest.raises(StoreUnavailable, match="read-only"):
                    change()

    with tempfile.TemporaryDirectory() as name, closing(open_sink(load_settings(store=name))) as writer:
        writer.ingest(Batch(recorded_run("unfolded")))
        writer.close()
        for path in (Path(name), *Path(name).iterdir()):
            path.chmod(0o555)
        (
            process := multiprocessing.get_context("fork").Process(target=read_without_rights, args=[name])
        ).start()
        process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("copied_spans", [2, None], ids=["part", "whole"])
def test_a_run_sampled_out_between_two_copies_is_counted_once(sink, cli, tmp_path, copied_spans):
    spans = recorded_run("4471")
    sink.ingest(Batch(spans[:copied_spans]))
    cli("copy", tmp_path / "backup")
    sink.ingest(Batch(spans))
    sink.store.remove(Removal("4471", stub=stub_of(sink.store.get("4471"))))
    cli("copy", tmp_path / "backup")
    with open_store(tmp_path / "backup") as backup:
        assert backup.stats() == sink.store.stats()
        assert backup.get("4471").sampled_out == bool(copied_spans)


def test_a_forked_child_keeps_its_writes_after_the_parent_closes(sink):
    context = multiprocessing.get_context("fork")
    wrote, closed = context.Event(), context.Event()

    def child():
        sink.ingest(Batch(recorded_run("before")))
        wrote.set()
        closed.wait()
        sink.ingest(Batch(recorded_run("after")))
        os._exit(0)

    (process := context.Process(target=child)).start()
    assert wrote.wait(60)
    sink.ingest(Batch(recorded_run("parent")))
    sink.close()
    closed.set()
    process.join()
    assert run_ids() == {"first", "before", "parent", "after"}


def test_processes_that_start_together_agree_on_one_key():
    with multiprocessing.get_context("fork").Pool(6) as pool:
        assert len(set(pool.map(pseudonym_key, [load_settings()] * 6, chunksize=1))) == 1


def test_a_short_key_is_refused():
    with pytest.raises(ConfigurationError, match="could be guessed"):
        pseudonym_key(load_settings(key="secret"))
