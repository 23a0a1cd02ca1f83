"""A loopback HTTP server that answers as a test says, for replies that real servers give only in trouble."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def scripted_server(answer):
    """`answer(request)` gives a status, headers and a body, or `None` to hang up."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            requests.append(
                SimpleNamespace(path=self.path, headers=self.headers, body=body, at=time.monotonic())
            )
            if reply := answer(requests[-1]):
                status, headers, body = reply
                self.send_response_only(status)
                for name, value in (headers | {"content-length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_PUT = reply

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
            thread.join()
