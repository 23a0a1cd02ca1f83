import json

import pytest


def refund_chat(run_id, amount=99, **more):
    """Steps 1 and 2 look up an order, 3 and 4 refund it, and 5 answers."""

    def call(name, arguments, result):
        request = {
            "id": name,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        return [
            {"role": "assistant", "content": None, "tool_calls": [request]},
            {"role": "tool", "tool_call_id": name, "content": json.dumps(result)},
        ]

    messages = [
        {"role": "system", "content": "Refund only the kettle."},
        {"role": "user", "content": "Refund order A-17."},
        *call("lookup", {"order": "A-17"}, {"kettle": 25, "toaster": 99}),
        *call("refund", {"order": "A-17", "amount": amount}, {"status": "paid"}),
        {"role": "assistant", "content": f"I have refunded {amount} dollars."},
    ]
    return {"id": run_id, "messages": messages, **more}


@pytest.fixture
def ingest(cli, tmp_path, monkeypatch):
    """Stores a refund chat under each id."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    # The scripted model has no TLS, and each client would spend 30 ms loading the authorities.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))

    def store(*run_ids, extra=(), **options):
        chats = [refund_chat(run_id, **options) for run_id in run_ids]
        path = tmp_path / "chats.jsonl"
        path.write_text("\n".join(json.dumps(c | {"messages": [*c["messages"], *extra]}) for c in chats))
        cli("ingest", path)

    return store
