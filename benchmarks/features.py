"""Every command and file format on a small and a larger input, timed as whole processes."""

import base64
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import peers
from benchmarks.report import print_table, seconds
from benchmarks.servers import Ours
from benchmarks.traffic import SPANS_PER_RUN, batches, requests, whole_runs
from benchmarks.workload import rounds_of
from otel_trajectory.otlp.protobuf import encode_protobuf

SIZES = (100, 1000)
TRACE_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
ON_A_STORE = [
    "list",
    "list --search no-such-text",
    "show run-7",
    "show run-7 --html",
    "diff run-7 run-8",
    "stats --by tool",
    "check",
    "stats --by failure",
    "export --format jsonl",
    "export --format atif",
    "export --format csv",
    "export --format evalset",
    "doctor",
    "label run-7 outcome=fail",
    "forget run-9 --yes",
    "forget --value nobody@example.com --yes",
    "retention set --keep-successes 0s --keep-failures 0s --max-wait 0s --yes",
    "prune --yes",
]


def command(store, *arguments):
    program = Path(sys.executable).with_name("otel-trajectory")
    environment = peers.environment(OTEL_TRAJECTORY_STORE=str(store))
    done = subprocess.run([program, *arguments], env=environment, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def otlp_json(batch):
    document = MessageToDict(
        ExportTraceServiceRequest.FromString(encode_protobuf(batch, "traces")), use_integers_for_enums=True
    )
    for resource in document["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[name] = base64.b64decode(span[name]).hex()
    return json.dumps(document).encode()


def write_otlp_json(file, spans, until_bytes=sys.maxsize):
    with file.open("wb") as output:
        for batch in batches(spans):
            if output.tell() < until_bytes:
                output.write(otlp_json(batch) + b"\n")
            else:
                return


def jaeger_download(runs):
    def converted(span):
        return {
            "traceID": span.trace_id,
            "spanID": span.span_id,
            "operationName": span.name,
            "references": [{"refType": "CHILD_OF", "traceID": span.trace_id, "spanID": span.parent_id}]
            * bool(span.parent_id),
            "startTime": span.start // 1000,
            "duration": (span.end - span.start) // 1000,
            "tags": [
                {"key": key, "type": "int64" if isinstance(value, int) else "string", "value": value}
                for key, value in span.attributes.items()
            ],
            "processID": "p1",
        }

    processes = {"p1": {"serviceName": "benchmark", "tags": []}}
    traces = ([converted(span) for span in whole_runs([number])] for number in range(runs))
    return json.dumps(
        {"data": [{"traceID": s[0]["traceID"], "spans": s, "processes": processes} for s in traces]}
    )


def chat_log(number):
    task, rounds = rounds_of(number)
    messages = [{"role": "user", "content": task}]
    for said, call, result in rounds:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        messages.append(
            {"role": "assistant", "content": said, "tool_calls": [{"id": call["id"], "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return json.dumps({"id": f"run-{number}", "messages": messages})


def timings(runs):
    with tempfile.TemporaryDirectory() as name:
        folder, taken = Path(name), {}

        def ingest(form, content):
            (file := folder / "input").write_bytes(content)
            taken[f"`ingest`, {form}"] = seconds(lambda: command(folder / form, "ingest", file))

        lines = b"\n".join(map(otlp_json, batches(whole_runs(range(runs)))))
        ingest("OTLP JSON", lines)
        ingest("OTLP JSON, gzip", gzip.compress(lines, 1))
        ingest("OTLP protobuf", b"".join(len(r).to_bytes(4) + r for r in requests(whole_runs(range(runs)))))
        ingest("Jaeger", jaeger_download(runs).encode())
        ingest("ATIF", command(folder / "OTLP JSON", "export", "--format", "atif"))
        ingest("chat logs", "\n".join(map(chat_log, range(runs))).encode())
        for line in ON_A_STORE:
            taken[f"`{line}`"] = seconds(lambda line=line: command(folder / "OTLP JSON", *line.split()))
    return taken


def transport_rows(runs=500):
    def over_json(server):
        bodies = list(map(otlp_json, batches(whole_runs(range(runs)))))
        return bodies, lambda body: server.send(body, "application/json")

    def over_grpc(server):
        channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)])
        return requests(whole_runs(range(runs))), channel.unary_unary(TRACE_EXPORT)

    def over_protobuf(server):
        return requests(whole_runs(range(runs))), server.send

    for name, prepare in (("HTTP, protobuf", over_protobuf), ("HTTP, JSON", over_json), ("gRPC", over_grpc)):
        with Ours() as server:
            bodies, send = prepare(server)
            took = seconds(lambda bodies=bodies, send=send: list(map(send, bodies))) + seconds(
                lambda: server.has_listed(runs)
            )
            assert server.has_listed(runs)
            yield name, runs * SPANS_PER_RUN / took


def main(peers):
    small, large = map(timings, SIZES)
    headings = ["Command", *(f"{runs:,} runs, s" for runs in SIZES)]
    print_table("Commands, start-up included", headings, ([name, small[name], large[name]] for name in small))
    print_table("The receiver by transport, from cold", ["Transport", "Spans/s"], transport_rows())
