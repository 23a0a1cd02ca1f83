import json

import pytest

import otel_trajectory as trajectory
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.prune import prune
from support.outcomes import DAY, attempt, sub_run

POLICY = Policy(keep_failures=180 * DAY, keep_successes=14 * DAY)


def stored(store):
    return {summary.run_id for summary in store.summaries()}


def test_nothing_is_deleted_until_a_policy_is_set(store, ingest, cli):
    ingest(attempt("ancient", age=3000 * DAY))
    assert "No retention policy" in cli("prune").stderr
    assert "No retention policy" in cli("retention", "show").stdout
    cli("retention", "set", "forever")
    cli("prune")
    assert (load_policy(store), stored(store)) == (Policy(), {"ancient"})


def test_failures_and_successes_each_have_their_time(store, ingest):
    ingest(
        attempt("new success", age=13 * DAY),
        attempt("old success", age=15 * DAY),
        attempt("new failure", "error", age=179 * DAY),
        attempt("old failure", "error", age=181 * DAY),
        attempt("failure inside", age=15 * DAY, doing=sub_run("error")),
        attempt("resumed lately", "error", age=200 * DAY) + attempt("resumed lately", age=DAY),
    )
    store.set_retention_policy(POLICY)
    assert prune(store) == {"old success": "expired", "old failure": "expired"}
    assert stored(store) == {"new success", "new failure", "failure inside", "resumed lately"}


def test_a_sampled_out_run_expires_as_a_success_unless_it_is_labelled_a_failure(store, ingest):
    ingest(attempt("right", age=15 * DAY), attempt("wrong", age=15 * DAY))
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    prune(store)
    store.label("wrong", {"outcome": "fail"})
    store.set_retention_policy(POLICY)
    assert prune(store) == {"right": "expired"}


def test_a_run_that_is_going_on_or_awaits_approval_is_spared_until_the_wait_is_over(store, ingest):
    waiting = {"reason": "interrupted", "cause": "awaiting_approval"}
    ingest(attempt("going", None, age=60), attempt("waiting", age=29 * DAY, **waiting))
    ingest(attempt("given up", age=31 * DAY, **waiting))
    store.set_retention_policy(Policy(keep_failures=0, keep_successes=0))
    assert prune(store) == {"given up": "expired"}


def test_a_hold_exempts_a_run_until_it_is_released(store, ingest, cli):
    ingest(attempt("disputed", age=400 * DAY))
    store.set_retention_policy(POLICY)
    assert cli("hold", "disp", "--reason", "case 12").stdout == "disputed is held.\n"
    assert "case 12" in cli("retention", "show").stdout
    assert prune(store) == {}
    cli("hold", "disputed", "--release")
    assert prune(store) == {"disputed": "expired"}


def test_a_run_that_changes_while_it_is_judged_is_left_for_next_time(store, ingest):
    def resumed_meanwhile(run):
        ingest(attempt(run.run_id, None, age=5))
        return True

    ingest(attempt("racing", age=15 * DAY))
    store.set_retention_policy(POLICY)
    with trajectory.open_store(checks=[resumed_meanwhile]) as pruner:
        assert prune(pruner) == {}
    assert len(store.get("racing").attempts) == 2


def test_setting_a_policy_previews_it_and_asks_before_anything_is_at_stake(store, ingest, cli):
    ingest(attempt("old", age=15 * DAY), attempt("new"))
    arguments = ("retention", "set", "--keep-successes", "14d", "--sample-successes", "0", "--grace", "0")
    refused = cli(*arguments, input="n\n", exit_code=2)
    assert "1 run would be sampled out and 1 run would be deleted" in refused.stdout
    assert "--yes" in cli(*arguments, exit_code=2).stderr
    assert load_policy(store) is None
    cli(*arguments, input="y\n")
    assert stored(store) == {"old", "new"}


def test_what_is_not_given_stays_as_it_was(store, cli):
    cli("retention", "set", "--sample-successes", "0.05", "--grace", "2h")
    cli("retention", "set", "--keep-failures", "180d", "--keep-successes", "14d")
    cli("retention", "set", "--keep-failures", "forever")
    assert load_policy(store) == Policy(keep_successes=14 * DAY, sample_successes=0.05, grace=7200)
    assert cli("retention", "show").stdout.splitlines() == [
        "Keep failures:     forever",
        "Keep successes:    14d",
        "Sample successes:  5% kept whole, decided 2h after a run arrives",
        "Wait for approval: 30d",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--sample-successes", "5"],
        ["--sample-successes", "nan"],
        ["--keep-failures", "180"],
        ["--keep-successes", "-1d"],
        ["--grace", "forever"],
    ],
)
def test_a_mistaken_policy_is_refused(store, cli, arguments):
    cli("retention", "set", *arguments, exit_code=2)
    assert load_policy(store) is None


def test_a_limit_older_than_the_calendar_keeps_everything(store, ingest, cli):
    ingest(attempt("kept"))
    cli("retention", "set", "--keep-successes", "999999999y")
    assert prune(store) == {}


def test_a_dry_run_names_what_prune_then_deletes_and_logs(store, ingest, cli):
    ingest(attempt("old", age=15 * DAY), attempt("new"))
    store.set_retention_policy(POLICY)
    assert json.loads(cli("prune", "--dry-run", "--json").stdout) == {"run_id": "old", "action": "expired"}
    assert stored(store) == {"old", "new"}
    assert cli("prune").stdout == "0 runs sampled out and 1 run deleted.\n"
    ingest(attempt("older", age=16 * DAY))
    cli("prune", "--yes")
    logged = json.loads(cli("retention", "show", "--json").stdout)["deletions"]
    assert ({entry["action"] for entry in logged}, sum(entry["runs"] for entry in logged)) == ({"expired"}, 2)
    assert stored(store) == {"new"}


def test_only_one_worker_prunes_at_a_time(store, ingest, cli):
    ingest(attempt("old", age=15 * DAY))
    store.set_retention_policy(POLICY)
    with store.lease("prune"):
        assert "Another process" in cli("prune").stderr
    assert stored(store) == {"old"}


def test_a_servers_maintenance_applies_the_policy(store, ingest):
    ingest(attempt("old", age=15 * DAY), attempt("new"))
    store.set_retention_policy(POLICY)
    thread = Maintenance(store, retention=True)
    thread.once()
    thread.stop()
    assert stored(store) == {"new"}
