"""Reaching ClickHouse from a store's URL, with errors that never show its credentials."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from otel_trajectory.errors import ConfigurationError, MissingExtra, StoreUnavailable

try:
    import clickhouse_connect
    from clickhouse_connect.driver.exceptions import ClickHouseError
except ImportError:
    raise MissingExtra("A ClickHouse store", "clickhouse") from None

DEFAULT_DATABASE = "otel_trajectory"
_FORM = "clickhouse://USER:PASSWORD@HOST:PORT/DATABASE, clickhouse+https://… or clickhouse+chdb:///FOLDER"
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_TLS_OPTIONS = ("secure", "ca_cert", "client_cert", "client_cert_key", "server_host_name")
_REFUSED_CODES = (192, 193, 194, 497, 516)  # unknown user, wrong or missing password, access denied

_SETTINGS = {
    "async_insert": 0,
    "max_query_size": 256 * 1024 * 1024,
    "max_ast_elements": 10_000_000,
    # A table with a deduplication log would drop the third of the writes A, B, A as a repeat.
    "insert_deduplicate": 0,
    # On Cloud each request may reach another replica, which must first catch up with what was written.
    "select_sequential_consistency": 1,
}
_CLUSTER_SETTINGS = {
    # An acknowledged insert is on most replicas of its shard.
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "select_sequential_consistency": 0,  # which replicated tables allow only with one insert at a time
    # A fold must see every record whose mark it has seen, so all go to the first replica that is up.
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
}


class ClickHouseClient:
    """One connection pool, safe to share between threads, which reconnects by itself."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise ConfigurationError(
                f"The store's URL should be {_FORM}, with the password percent-encoded"
            ) from None
        options = dict(parse_qsl(parts.query))
        self.cluster = options.pop("cluster", None)
        self._password = unquote(parts.password or "")
        if parts.scheme == "clickhouse+chdb":
            self.database, self._place = DEFAULT_DATABASE, unquote(parts.netloc + parts.path)
            arguments: dict[str, Any] = {"interface": "chdb", "path": self._place}
        elif parts.scheme in ("clickhouse", "clickhouse+https") and parts.hostname and "@" not in parts.path:
            self.database, self._place = parts.path.strip("/") or DEFAULT_DATABASE, parts.hostname
            arguments = {
                "host": f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
                "port": port,
                "username": unquote(parts.username or "default"),
                "password": self._password,
                "secure": parts.scheme == "clickhouse+https",
                "autogenerate_session_id": False,  # a session would allow only one query at a time
                "compress": False,  # records are compressed already
                **{name: options.pop(name) for name in _TLS_OPTIONS if name in options},
            }
        else:
            raise ConfigurationError(f"The store's URL should be {_FORM}, with the password percent-encoded")
        if options:
            raise ConfigurationError(
                f"A ClickHouse URL takes only these options: cluster, {', '.join(_TLS_OPTIONS)}"
            )
        if not all(_NAME.fullmatch(name) for name in (self.database, self.cluster or "none")):
            raise ConfigurationError(
                "A ClickHouse database or cluster name may hold only letters, digits, _ and -"
            )
        with self._as_store_fault(starting=True):
            settings = _SETTINGS | (_CLUSTER_SETTINGS if self.cluster else {})
            self._client = clickhouse_connect.get_client(settings=settings, **arguments)
            if "deduplicate_insert" in self._client.server_settings:  # from 26.2 it overrides the older one
                self._client.set_client_setting("deduplicate_insert", "disable")

    def use_database(self) -> None:
        self._client.database = self.database

    def query(self, sql: str, parameters: tuple[Any, ...] = (), *, every_version: bool = False) -> list[Any]:
        """By default it reads the final version of each row, and none that is deleted."""
        with self._as_store_fault():
            result = self._client.query(
                (sql.replace("%", "%%") if parameters else sql).replace("?", "%s"),
                parameters,
                settings={"final": int(not every_version)},
                column_formats=dict.fromkeys(("body", "metrics", "table_rows"), "bytes"),
            )
            return list(result.result_rows)

    def command(self, sql: str, **settings: Any) -> None:
        with self._as_store_fault():
            self._client.command(sql, settings=settings)

    def has_grant(self, grant: str) -> bool:
        with self._as_store_fault():
            return str(self._client.command(f"CHECK GRANT {grant}")).strip() == "1"

    def insert(
        self, table: str, columns: dict[str, str], rows: list[tuple[Any, ...]], **settings: Any
    ) -> None:
        with self._as_store_fault():
            self._client.insert(
                table, rows, list(columns), column_type_names=list(columns.values()), settings=settings
            )

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _as_store_fault(self, *, starting: bool = False) -> Iterator[None]:
        try:
            yield
        except ImportError:
            raise ConfigurationError(
                "A clickhouse+chdb:// store needs the package chdb. Install it with: pip install chdb"
            ) from None
        except (ClickHouseError, OSError) as error:
            cause = str(error).replace(self._password, "…") if self._password else str(error)
            refused = starting and getattr(error, "code", None) in _REFUSED_CODES
            kind = ConfigurationError if refused else StoreUnavailable
            raise kind(f"Cannot use ClickHouse at {self._place}: {cause[:400]}") from None
