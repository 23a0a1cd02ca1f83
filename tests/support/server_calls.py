"""Calls to a running server, by HTTP and gRPC."""

import json
import time

import grpc
import urllib3

from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf

PROTOBUF = {"content-type": "application/x-protobuf"}
JSON = {"content-type": "application/json"}
TRACE_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
NO_PROXY = [("grpc.enable_http_proxy", 0)]
TOKENS = {"write_token": "w" * 20, "read_token": "r" * 20, "change_token": "c" * 20}


def encoded(spans):
    return encode_protobuf(Batch(spans), "traces")


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def call(server, method, path, body=None, headers=None):
    with urllib3.HTTPConnectionPool("127.0.0.1", server.port, timeout=60, retries=False) as pool:
        return pool.urlopen(method, path, body, headers, redirect=False)


def send(server, spans, headers=None):
    reply = call(server, "POST", "/v1/traces", encoded(spans), PROTOBUF | (headers or {}))
    assert reply.status == 200, reply.data
    return reply


def read(server, path, headers=None):
    reply = call(server, "GET", path, headers=headers)
    assert reply.status == 200, reply.data
    return json.loads(reply.data)


def grpc_call(server, body, method=TRACE_EXPORT, **options):
    with grpc.insecure_channel(server.grpc_address, NO_PROXY) as channel:
        return channel.unary_unary(method)(body, timeout=60, **options)


def metrics(server, headers=None):
    lines = call(server, "GET", "/metrics", headers=headers).data.decode().splitlines()
    samples = [line.removeprefix("otel_trajectory_").rsplit(" ", 1) for line in lines if line[0] != "#"]
    return {name: float(value) for name, value in samples}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
