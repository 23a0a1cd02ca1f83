import shutil
import signal
import socket
import subprocess
import sys

import grpc
import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.server import listening
from support.sample_spans import tool_run
from support.server_calls import NO_PROXY, TOKENS, TRACE_EXPORT, encoded, grpc_call, read
from support.serving import serving


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def set_tokens(monkeypatch, **tokens):
    for name, token in tokens.items():
        monkeypatch.setenv(f"OTEL_TRAJECTORY_{name.upper()}", token)


def test_it_listens_on_loopback_and_servers_side_by_side_get_their_own_ports(server, guarded):
    bound = [server.url.removeprefix("http://"), server.grpc_address, guarded.grpc_address]

    assert {address.partition(":")[0] for address in bound} == {"127.0.0.1"}
    assert len(set(bound)) == 3


def test_grpc_has_its_standard_port_only_beside_the_standard_http_port_and_if_it_is_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as collector:
        standard = collector.getsockname()[1]
        monkeypatch.setattr(listening, "STANDARD_GRPC_PORT", standard)

        assert listening.grpc_port_for("127.0.0.1", 4318, None) == 0
        with pytest.raises(ConfigurationError, match="--grpc-port"):
            listening.grpc_port_for("127.0.0.1", 4318, standard)

    assert listening.grpc_port_for("127.0.0.1", 4318, None) == standard
    assert listening.grpc_port_for("127.0.0.1", 5000, None) == 0


def test_a_port_in_use_is_named(cli, taken_port):
    message = cli("serve", "--port", taken_port, exit_code=2).stderr

    assert f"Cannot listen on 127.0.0.1:{taken_port}: Address already in use" in message


def test_a_second_server_cannot_share_a_grpc_port(server, store_folder):
    with (
        pytest.raises(AssertionError, match="Choose another --grpc-port"),
        serving(store_folder, "--grpc-port", server.grpc_address.partition(":")[2]),
    ):
        pass


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
@pytest.mark.parametrize("tokens", [{}, TOKENS | {"read_token": "short"}])
def test_beyond_loopback_it_needs_tokens_that_cannot_be_guessed(cli, monkeypatch, store_folder, host, tokens):
    set_tokens(monkeypatch, **tokens)

    message = cli("serve", "--host", host, "--port", 0, exit_code=2).stderr

    assert "OTEL_TRAJECTORY_WRITE_TOKEN" in message
    assert not store_folder.exists()


def test_beyond_loopback_it_needs_a_retention_policy_and_the_advice_gives_one(cli, monkeypatch):
    set_tokens(monkeypatch, **TOKENS)
    # Taken, so that the last call gets past the checks and no further.
    with socket.socket() as holder:
        holder.bind(("0.0.0.0", 0))
        command = ("serve", "--host", "0.0.0.0", "--port", holder.getsockname()[1])

        advice = cli(*command, exit_code=2).stderr.split("`")[1]
        cli(*advice.split()[1:], "--yes")

        assert "already in use" in cli(*command, exit_code=2).stderr


@pytest.mark.parametrize(
    ("tokens", "said"),
    [({"read_token": "same", "write_token": "same"}, "must differ"), ({"read_token": "two words"}, "ASCII")],
)
def test_tokens_that_cannot_work_are_refused_without_being_shown(cli, monkeypatch, tokens, said):
    set_tokens(monkeypatch, **tokens)

    message = cli("serve", "--port", 0, exit_code=2).stderr

    assert said in message
    assert tokens["read_token"] not in message


def test_a_server_cannot_be_the_store_of_another(cli, server):
    assert "needs a folder" in cli("serve", "--port", 0, "--store", server.url, exit_code=2).stderr


@pytest.mark.parametrize("missing", ["starlette", "uvicorn", "jinja2", "markdown_it", "prometheus_client"])
def test_without_the_extra_serve_says_what_to_install(cli, monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)

    assert "pip install 'otel-trajectory[server]'" in cli("serve", "--port", 0, exit_code=2).stderr


def test_help_needs_no_extra_and_the_start_leaves_out_what_only_readers_need():
    program = (
        "import sys, otel_trajectory.cli.serve; assert not {'starlette', 'uvicorn'} & sys.modules.keys();"
        "import otel_trajectory.server.app; assert not {'pydantic', 'jinja2'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(store_folder, stop):
    with serving(store_folder) as server:
        grpc_call(server, encoded(tool_run("last")))
        server.process.send_signal(stop)

        assert server.process.wait(timeout=60) == 0
        assert len(server.log().splitlines()) == len(server.events("stopped")) == 1
        assert not list(store_folder.glob("*-wal"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_with_a_certificate_both_ports_speak_tls_and_clients_verify_it(
    store_folder, tmp_path, monkeypatch, cli
):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*making.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    for half in (("--tls-cert", cert), ("--tls-key", key)):
        assert "its own key" in cli("serve", "--port", 0, *half, exit_code=2).stderr

    with serving(store_folder, "--tls-cert", cert, "--tls-key", key) as server:
        trust = grpc.ssl_channel_credentials(cert.read_bytes())
        with grpc.secure_channel(server.grpc_address, trust, NO_PROXY) as channel:
            channel.unary_unary(TRACE_EXPORT)(encoded(tool_run("private")), timeout=60)
        with (
            open_store(server.url) as store,
            pytest.raises(StoreUnavailable, match="certificate verify failed"),
        ):
            store.page()

        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with open_store(server.url) as store:
            assert len(store.get("private").steps) == 1


def test_grpc_can_be_left_off(store_folder):
    with serving(store_folder, "--no-grpc") as server:
        assert server.grpc_address == "off"
        assert read(server, "/api/runs") == {"runs": [], "next": None}
