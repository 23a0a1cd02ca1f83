"""`compare` prints what differs, and exits 1 only if the second group is worse."""

import json
from contextlib import closing

import pytest

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from support.releases import two_releases
from support.serving import serving


@pytest.fixture(autouse=True)
def releases():
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch(two_releases(runs=30)))


def test_the_exit_status_and_the_text(cli):
    text = cli("compare", "release=v1", "release=v2", exit_code=1).output
    assert text.startswith("✗ release=v2 is worse than release=v1.")
    assert "6.67% → 50%, +43.3 points (95%: +" in text
    assert "+Be <b>quick</b>." in text
    command = next(line for line in text.splitlines() if "otel-trajectory diff" in line)
    cli(*command.split()[1:], exit_code=1)
    assert "is better than" in cli("compare", "release=v2", "release=v1").output
    few = ("compare", "release=v1", "release=v2", "--search", "A-7")
    assert "too few runs to tell" in cli(*few).output
    cli(*few, "--strict", exit_code=1)
    assert "in the group 'release=v9'" in cli("compare", "release=v1", "release=v9", exit_code=2).output
    assert "Name groups that differ" in cli("compare", "release=v1", "since=1d", exit_code=2).output


def test_a_server_gives_the_same_json(cli, store_folder):
    arguments = ("compare", "release=v1", "release=v2", "--tool", "refund", "--json")
    local = json.loads(cli(*arguments, exit_code=1).output)
    assert local["findings"][0].keys() >= {"metric", "subject", "a", "b", "interval", "worse", "examples"}
    with serving(store_folder, "--no-grpc") as server:
        assert json.loads(cli(*arguments, "--store", server.url, exit_code=1).output) == local
        assert "NAME=VALUE" in cli("compare", "v1", "v2", "--store", server.url, exit_code=2).output
