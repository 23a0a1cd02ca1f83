"""The shipped alerting rules, under `promtool` and in a real Prometheus that scrapes a real server."""

import json
import subprocess
import time
from contextlib import suppress

import httpx

import otel_trajectory as trajectory
from support.broken_release import record_releases
from support.recording import recording_to
from support.sample_spans import recorded_run
from support.server_calls import TOKENS, bearer, send
from support.serving import serving
from support.stack import CONFIGS, KEY, eventually, free_addresses

RULES = CONFIGS / "prometheus"


def test_promtool_passes_the_rules():
    for command in (["check", "rules", "alerts.yaml"], ["test", "rules", "alerts_test.yaml"]):
        subprocess.run(["promtool", *command], cwd=RULES, check=True)


def test_each_alert_fires_in_prometheus(tmp_path, store_folder):
    [address] = free_addresses(1)

    def firing():
        with suppress(httpx.TransportError, json.JSONDecodeError):  # it is still starting
            alerts = httpx.get(f"http://{address}/api/v1/alerts", trust_env=False).json()["data"]["alerts"]
            return {
                alert["labels"]["alertname"]: alert["labels"]
                for alert in alerts
                if alert["state"] == "firing"
            }
        return {}

    (tmp_path / "rules.yaml").write_text((RULES / "alerts.yaml").read_text().replace("for: 5m", "for: 1s"))
    with serving(store_folder, "--no-grpc", key=KEY, abandoned_after=2, **TOKENS) as server:
        job = {
            "job_name": "otel-trajectory",
            "authorization": {"credentials": TOKENS["read_token"]},
            "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}],
        }
        every = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        config = {"global": every, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as prometheus:
            try:
                with recording_to(store=server.url, token=TOKENS["write_token"], key=KEY):
                    record_releases()
                    with trajectory.run("Search everything", agent="spender") as run:
                        run.cost("search", 25.0)
                for number in range(3):
                    killed = recorded_run(f"killed-{number}", reason=None, start=time.time() - 60)
                    send(server, killed, bearer(TOKENS["write_token"]))
                eventually(lambda: len(firing()) == 4)
                alerts = firing()
            finally:
                prometheus.kill()
    assert {name: labels["gen_ai_agent_name"] for name, labels in alerts.items()} == {
        "AgentFailureRateRising": "support",
        "AgentIrreversibleActionFailedCheck": "support",
        "AgentRunsAbandoned": "clerk",
        "AgentCostHigh": "spender",
    }
    assert alerts["AgentIrreversibleActionFailedCheck"]["trajectory_release"] == "v2"
