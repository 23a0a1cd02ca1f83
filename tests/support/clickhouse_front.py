"""The real ClickHouse engine (chdb) behind as much of ClickHouse's HTTP interface as its client uses.

chdb lives in one process, so this is what lets several `serve` processes share it.
"""

import base64
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

USER, PASSWORD = "writer", "pa55-w0rd"
INSERT = re.compile(rb"\s*(INSERT INTO .*?) FORMAT Native\n", re.S)
FORMAT = re.compile(r"\s+FORMAT (\w+)\s*$")
TRANSPORT_OPTIONS = {
    "client_protocol_version",
    "enable_http_compression",
    "http_headers_progress_interval_ms",
    "query",
    "query_id",
    "send_progress_in_http_headers",
    "wait_end_of_query",
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query))
        body = options.get("query", "").encode() + b"\n" + self.read_body()
        if self.server.down:
            self.close_connection = True
        elif (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        ):
            self.reply(
                403, b"Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)", "516"
            )
        else:
            try:
                self.reply(200, self.execute(body, options))
            except RuntimeError as error:
                self.reply(500, str(error).encode(), re.search(r"Code: (\d+)", str(error))[1])

    def execute(self, body, options):
        if body.strip() == b"CHECK GRANT " + self.server.lacking:
            return b"0\n"
        connection = chdb.connect(self.server.folder)
        try:
            if database := options.pop("database", None):
                connection.query(f"USE `{database}`")
            if settings := [
                f"{name} = '{value}'" for name, value in options.items() if name not in TRANSPORT_OPTIONS
            ]:
                connection.query(f"SET {', '.join(settings)}")
            if insert := INSERT.match(body):
                with tempfile.NamedTemporaryFile() as block:
                    block.write(body[insert.end() :])
                    block.flush()
                    connection.query(f"{insert[1].decode()} FROM INFILE '{block.name}' FORMAT Native")
                return b""
            sql = body.decode()
            named = FORMAT.search(sql)
            return connection.query(FORMAT.sub("", sql), named[1] if named else "TabSeparated").bytes()
        finally:
            connection.close()

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, body, code=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class ClickHouseFront(ThreadingHTTPServer):
    """While `down` is set, it hangs up on every request. It acts out a user `lacking` a grant."""

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder, self.down, self.lacking = str(folder), False, b""
        self.url = f"clickhouse{'+https' * bool(tls)}://{USER}:{PASSWORD}@127.0.0.1:{self.server_port}/runs"

    def __enter__(self):
        self._engine = chdb.connect(self.folder)  # the engine stops when its last connection closes
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        self._engine.close()
