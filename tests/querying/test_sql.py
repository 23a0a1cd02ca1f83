"""`sql`, Parquet and Arrow as their users meet them, and what a confined query cannot do."""

import io
import json
import shutil
import sys
from datetime import timedelta

import duckdb
import pyarrow.parquet
import pytest

import otel_trajectory
from otel_trajectory.analysis.tables import TABLE_COLUMNS, describe_tables
from otel_trajectory.cli import sql as sql_cli
from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.querying import duck
from otel_trajectory.querying.duck import QueryError, query_result
from otel_trajectory.querying.parquet import write_folder
from support.scripted_http import scripted_server
from support.serving import serving


@pytest.fixture
def store(demo_store, store_folder):
    shutil.copytree(demo_store, store_folder)
    with otel_trajectory.open_store() as opened:
        yield opened


@pytest.fixture
def ask(cli, store):
    return lambda *arguments: list(map(json.loads, cli("sql", "--json", *arguments).stdout.splitlines()))


def test_with_no_query_it_lists_the_tables(cli):
    assert cli("sql").stdout.strip() == describe_tables()


def test_every_step_is_a_row_and_filters_choose_the_runs(ask, store):
    shown = {(run.run_id, number, step.kind) for run in store.find() for number, step in run.numbered()}
    assert {tuple(row.values()) for row in ask("SELECT run_id, number, kind FROM steps")} == shown
    [failed] = store.find(termination="error")
    assert ask("SELECT count(*) AS n FROM steps", "--termination", "error") == [{"n": len(failed.steps)}]


def test_scanning_the_store_gives_what_a_whole_copy_gives(store):
    copy = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in TABLE_COLUMNS:
        copy.from_arrow(otel_trajectory.table(name)).create(name)
    for source in [
        "steps WHERE cost_usd IS NULL OR cost_usd > 0.002",
        "steps WHERE name NOT IN ('refund', 'lookup_order') AND finish_reason IS DISTINCT FROM 'stop'",
        "steps WHERE result IS NULL AND kind = 'tool'",
        "steps WHERE message ILIKE '%refund%' OR seconds < 'nan'::DOUBLE",
        "steps WHERE started_at > (SELECT median(started_at) FROM runs) AND position BETWEEN 2 AND 4",
        "steps a JOIN steps b ON a.run_id = b.run_id AND a.position + 1 = b.position WHERE b.irreversible",
        "runs LEFT JOIN verdicts USING (run_id) WHERE attributes['tenant'] = 'acme' AND verdict != 'pass'",
        "runs WHERE 'grounded' IN failed_checks OR failure IS NULL",
        "(FROM steps ORDER BY seconds DESC, step_id LIMIT 3)",
    ]:
        query = f"SELECT count(*) AS n, sum(hash(t))::VARCHAR AS digest FROM (FROM {source}) t"
        [found] = otel_trajectory.sql(query, store=store).to_pylist()
        assert found["n"]
        assert [tuple(found.values())] == copy.sql(query).fetchall(), source


def test_every_type_is_plain_json(ask):
    values = (
        "sum(2) AS a, 1.50 AS a, TIMESTAMPTZ '2027-01-31 10:00+01' AS b, INTERVAL 90 SECONDS AS c, "
        "MAP {1: [DATE '2027-01-31']} AS d, 'nan'::DOUBLE AS e, 'x\\xFF'::BLOB AS f, {'n': NULL} AS g"
    )
    assert ask(f"SELECT {values}") == [
        {
            "a": 2,
            "a_1": 1.5,
            "b": "2027-01-31T09:00:00Z",
            "c": 90,
            "d": {"1": ["2027-01-31"]},
            "e": None,
            "f": "x\\xff",
            "g": {"n": None},
        }
    ]


def test_the_table_escapes_controls_and_says_when_it_is_cut(cli, store, monkeypatch):
    monkeypatch.setattr(sql_cli, "MAX_TABLE_ROWS", 1)
    result = cli("sql", "SELECT chr(27) || '[2J' AS text, 0.1::DOUBLE + 0.2 AS sum FROM range(2)")
    assert result.stdout.split() == ["text", "sum", "\\x1b[2J", "0.3"]
    assert "--json gives them all" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_query_is_read_from_standard_input(cli, store, encoding):
    query = "-- Größe\r\nSELECT 'é' AS a;\r\n".encode(encoding)
    assert json.loads(cli("sql", "-", "--json", input=query).stdout) == {"a": "é"}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT nope FROM runs", '"nope" not found'),
        ("SELEC 1", "syntax error"),
        ("", "Give one SELECT"),
        ("DELETE FROM steps", "Error"),
        (
            "SELECT if(range < 300000, 1, error('midway')) FROM range(400000) WHERE range % 100000 = 0",
            "midway",
        ),
        ("SELECT 'infinity'::TIMESTAMP", "Cast it to VARCHAR"),
    ],
)
def test_a_bad_query_is_a_plain_mistake(cli, store, query, message):
    error = cli("sql", query, exit_code=2).stderr
    assert message in error
    assert "Traceback" not in error


def test_a_store_that_does_not_exist_has_empty_tables_and_is_not_made(cli, store_folder):
    assert json.loads(cli("sql", "--json", "SELECT count(*) AS n FROM verdicts, steps").stdout) == {"n": 0}
    assert not store_folder.exists()


def test_a_query_too_large_for_memory_is_refused_and_spills_nothing(cli, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(duck, "MEMORY_LIMIT", "40MB")
    query = "SELECT repeat(task, 20) || range AS t FROM runs, range(20000) ORDER BY t"
    assert "ran out of memory" in cli("sql", query, exit_code=2).stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"store", "spool"}


def test_a_query_may_join_the_users_own_file(ask, tmp_path):
    (plans := tmp_path / "plans.csv").write_text("tenant,plan\nacme,gold\n")
    assert ask(f"SELECT DISTINCT plan FROM runs JOIN '{plans}' ON tenant = attributes['tenant']") == [
        {"plan": "gold"}
    ]


def test_a_server_gives_the_same_tables_to_its_read_token(store, store_folder):
    store.label(store.resolve("guessed"), {"score": 0.5})
    with serving(store_folder, read_token="r" * 32, write_token="w" * 32) as server:
        with otel_trajectory.open_store(server.url, token="r" * 32) as remote:
            for name in TABLE_COLUMNS:
                expected = otel_trajectory.table(name, store=store, search="refund")
                assert expected.num_rows
                assert otel_trajectory.table(name, store=remote, search="refund") == expected
        with (
            otel_trajectory.open_store(server.url, token="w" * 32) as writer,
            pytest.raises(ConfigurationError, match="refused access"),
        ):
            otel_trajectory.sql("SELECT count(*) FROM steps", store=writer)


def test_parquet_holds_the_same_tables(cli, store, tmp_path):
    cli("export", "--format", "parquet", "--output", tmp_path / "out")
    for name in TABLE_COLUMNS:
        written = pyarrow.parquet.read_table(tmp_path / "out" / f"{name}.parquet")
        assert written.to_pylist() == otel_trajectory.table(name).to_pylist()
        assert written.column_names == list(TABLE_COLUMNS[name])
    one = cli("export", "guessed", "--format", "parquet", "--table", "verdicts").stdout_bytes
    assert set(pyarrow.parquet.read_table(io.BytesIO(one))["run_id"].to_pylist()) == {
        store.resolve("guessed")
    }
    assert (
        "no table"
        in cli("export", "--format", "parquet", "--table", "../x", "-o", tmp_path, exit_code=2).stderr
    )


def test_a_failed_export_leaves_the_earlier_files(store, tmp_path):
    def read(query):
        if query.table == "steps":
            raise StoreUnavailable("It went away")
        return store.table_page(query)

    (folder := tmp_path / "out").mkdir()
    (folder / "runs.parquet").write_text("earlier")
    with pytest.raises(StoreUnavailable):
        write_folder(read, list(TABLE_COLUMNS), None, folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"runs.parquet": "earlier"}


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("duckdb", ["sql", "SELECT 1"], "sql"),
        ("pyarrow", ["export", "--format", "parquet"], "sql"),
        ("psutil", ["mcp"], "mcp"),
    ],
)
def test_a_missing_extra_is_named(cli, store, monkeypatch, missing, command, extra):
    for name in [
        name
        for name in sys.modules
        if name.startswith(("otel_trajectory.querying.", "otel_trajectory.mcp_server."))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    assert f"pip install 'otel-trajectory[{extra}]'" in cli(*command, exit_code=2).stderr


def test_a_confined_query_reaches_no_file_server_or_setting(store, tmp_path):
    def confined(query):
        with query_result(store.table_page, query, confined_to="100MB") as result:
            return result.read_all().to_pylist()

    # First, so that no query below could fetch an extension.
    assert confined("SELECT current_setting('autoinstall_known_extensions') AS a") == [{"a": False}]
    (secret := tmp_path / "secret.csv").write_text("word\nswordfish\n")
    assert otel_trajectory.sql(f"FROM '{secret}'").to_pylist() == [{"word": "swordfish"}]
    with scripted_server(lambda request: (200, {}, b"word\n")) as server:
        for query in [
            f"FROM '{secret}'",
            f"FROM read_text('{secret}')",
            f"FROM glob('{tmp_path}/*')",
            f"FROM query('FROM read_csv(''{secret}'')')",
            f"FROM read_csv('{server.url}/a.csv')",
            f"INSTALL anything FROM '{server.url}'",
            f"COPY runs TO '{tmp_path}/copy.csv'",
            f"ATTACH '{tmp_path}/copy.db'",
            f"FROM enable_logging(storage = 'file', storage_path = '{tmp_path}/copy.log')",
            "SET enable_external_access = true",
            "SELECT 1; DROP VIEW runs",
        ]:
            with pytest.raises(QueryError):
                confined(query)
        assert server.requests == []
    assert list(tmp_path.glob("copy*")) == []


def test_python_gets_types_that_pandas_and_polars_can_compute_with(store):
    query = "SELECT sum(2) AS n, 1.5 AS x, INTERVAL 90 SECOND AS wait, NULL::INTERVAL AS wait"
    result = otel_trajectory.sql(query, store=store)
    assert list(map(str, result.schema.types)) == ["int64", "double", "duration[us]", "duration[us]"]
    assert result.to_pylist() == [{"n": 2, "x": 1.5, "wait": timedelta(seconds=90), "wait_1": None}]
