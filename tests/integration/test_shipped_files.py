import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from otel_trajectory import open_store
from support.sample_spans import recorded_run
from support.serving import serving
from support.stack import CONFIGS, ROOT, collector, eventually, free_addresses, program, send

EVERY_PROFILE = ["--profile=tempo", "--profile=clickhouse"]
SWITCHES = {"USE_TEMPO": "1", "USE_CLICKHOUSE": "1"}


@pytest.fixture
def secrets(tmp_path):
    """The .env file, made by the manual's own command."""
    manual = (ROOT / "docs" / "guides" / "collector.md").read_text("utf-8")
    [command] = [block for block in re.findall(r"```sh\n(.*?)```", manual, re.S) if "> .env" in block]
    subprocess.run(["bash", "-ec", command], cwd=tmp_path, check=True)
    return tmp_path / ".env"


def compose(env_file, *arguments, **variables):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command += ["--file", ROOT / "docker-compose.yml", "--env-file", env_file, *arguments]
    return subprocess.run(
        [*command, "config", "--format=json"],
        env={"PATH": os.environ["PATH"], "HOME": env_file.parent, **variables},
        capture_output=True,
        text=True,
    )


def services(env_file, *arguments, **variables):
    result = compose(env_file, *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def validate(*arguments, **variables):
    return subprocess.run([program("collector"), "validate", *arguments], env=variables, capture_output=True)


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_every_collector_config_validates(config, tmp_path):
    tokens = {"COLLECTOR_TOKEN": "one", "OTEL_TRAJECTORY_WRITE_TOKEN": "another"}
    result = validate(f"--config={config}", COLLECTOR_QUEUE=tmp_path, **tokens)
    assert result.returncode == 0, result.stderr


def test_the_production_config_does_not_start_without_its_tokens(tmp_path):
    result = validate(f"--config={CONFIGS / 'production.yaml'}", COLLECTOR_QUEUE=tmp_path)
    assert b"no bearer token provided" in result.stderr


def test_the_tempo_config_fans_out_too_with_jaeger_standing_in_for_tempo(tmp_path, jaeger):
    with serving(tmp_path / "served") as server, open_store(server.url) as store:
        addresses = {"TRAJECTORY_URL": server.url, "TRACE_BACKEND_URL": jaeger.otlp_url}
        with collector("tempo.yaml", tmp_path, **addresses) as running:
            send(running.url, recorded_run("a")).raise_for_status()
            assert [run.run_id for run in eventually(store.page)] == ["a"]
            assert len(eventually(lambda: jaeger.search("shop", {"run.id": "a"}))) == 5


def test_compose_pins_versions_and_keeps_ports_on_loopback(secrets):
    assert sorted(services(secrets)) == ["collector", "demo-agent", "jaeger", "otel-trajectory"]
    everything = services(secrets, *EVERY_PROFILE, **SWITCHES).values()
    assert {port["host_ip"] for one in everything for port in one.get("ports", ())} == {"127.0.0.1"}
    assert all(re.search(r":\d+\.\d+", one["image"]) for one in everything if "build" not in one)
    mounted = [v["source"] for one in everything for v in one.get("volumes", ()) if v["type"] == "bind"]
    assert [Path(path).exists() for path in mounted] == [True] * 3


def test_compose_has_no_default_for_any_secret(secrets):
    lines = secrets.read_text().splitlines()
    for missing in lines:
        secrets.write_text("\n".join(line for line in lines if line != missing))
        assert missing.partition("=")[0] in compose(secrets, *EVERY_PROFILE).stderr


@pytest.mark.parametrize("switches", [{}, SWITCHES], ids=["plain", "tempo"])
def test_the_collectors_command_in_compose_validates(secrets, switches):
    service = services(secrets, *EVERY_PROFILE, **switches)["collector"]
    arguments = [argument.replace("/etc/otelcol", str(CONFIGS)) for argument in service["command"]]
    assert len(arguments) == (3 if switches else 1)
    assert validate(*arguments, **service["environment"]).returncode == 0


def test_the_clickhouse_switch_names_the_store_with_its_password(secrets):
    found = services(secrets, *EVERY_PROFILE, **SWITCHES)
    password = found["clickhouse"]["environment"]["CLICKHOUSE_PASSWORD"]
    store = found["otel-trajectory"]["environment"]["OTEL_TRAJECTORY_STORE"]
    assert store == f"clickhouse://trajectory:{password}@clickhouse:8123/trajectory"


def answers(url):
    try:
        return httpx.get(f"{url}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_the_commands_in_compose_bring_the_demos_runs_to_both_ends(secrets, tmp_path, jaeger, cli):
    """As processes on loopback, since no container engine is assumed."""
    found, [address] = services(secrets), free_addresses(1)
    server, agent, url = found["otel-trajectory"], found["demo-agent"], f"http://{address}"
    on_loopback = f"--host 127.0.0.1 --no-grpc --port {address.rpartition(':')[2]}"
    serve = [part.replace("--host 0.0.0.0", on_loopback) for part in server["command"]]
    variables = found["collector"]["environment"] | {
        "TRAJECTORY_URL": url,
        "TRACE_BACKEND_URL": jaeger.otlp_url,
    }
    with (
        collector("jaeger.yaml", tmp_path, **variables) as running,
        subprocess.Popen(serve, cwd=tmp_path, env=os.environ | server["environment"]) as process,
        open_store(url, token=server["environment"]["OTEL_TRAJECTORY_READ_TOKEN"]) as store,
    ):
        try:
            eventually(lambda: answers(url))
            subprocess.run(
                agent["command"],
                env=os.environ | agent["environment"] | {"OTEL_TRAJECTORY_STORE": running.url},
                check=True,
            )
            [run] = eventually(lambda: list(store.find(termination="budget_exhausted")))
            eventually(lambda: sum(one.termination != "running" for one in store.page()) == 12)
        finally:
            process.kill()
        assert eventually(lambda: jaeger.search("demo-agent", {"run.id": run.run_id}))
    assert json.loads(cli("retention", "show", "--json", "--store", tmp_path / ".trajectories").stdout)[
        "policy"
    ]
