"""A loopback OTLP endpoint, over HTTP and gRPC, that keeps the log events and metrics it is sent."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_trajectory.otlp.protobuf import decode_protobuf
from support.scripted_http import scripted_server


class Endpoint:
    def __init__(self):
        self.status = 200
        self.headers = []
        self.replies = {"logs": b"", "metrics": b""}
        self.before_answering = lambda: None
        self.bodies = {"logs": [], "metrics": []}

    def events(self, name):
        logs = [log for body in self.bodies["logs"] for log in decode_protobuf(body, "logs").logs]
        return [log for log in logs if log.event_name == name]

    def totals(self, name):
        """Each series' latest sum since each start, added up, by the values of its attributes."""
        latest = {}
        for body in self.bodies["metrics"]:
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                metrics = [m for scope in group.scope_metrics for m in scope.metrics if m.name == name]
                for point in (p for m in metrics for p in (*m.sum.data_points, *m.histogram.data_points)):
                    series = tuple(
                        a.value.string_value for a in sorted(point.attributes, key=lambda a: a.key)
                    )
                    value = point.sum if hasattr(point, "sum") else point.as_int or point.as_double
                    latest[point.start_time_unix_nano, series] = value
        totals = {}
        for (_, series), value in latest.items():
            totals[series] = totals.get(series, 0) + value
        return totals


@contextmanager
def http_endpoint():
    endpoint = Endpoint()

    def answer(request):
        endpoint.before_answering()
        if endpoint.status == 200:
            zipped = request.headers["Content-Encoding"] == "gzip"
            body = gzip.decompress(request.body) if zipped else request.body
            endpoint.headers.append(request.headers)
            endpoint.bodies[request.path.removeprefix("/v1/")].append(body)
        return endpoint.status, {}, endpoint.replies[request.path.removeprefix("/v1/")]

    with scripted_server(answer) as server:
        endpoint.url = server.url
        yield endpoint


@contextmanager
def grpc_endpoint():
    """It keeps gRPC's default limit of 4 MiB a message, as a Collector does."""
    endpoint = Endpoint()

    def service(signal):
        def export(body, context):
            endpoint.bodies[signal].append(body)
            return endpoint.replies[signal]

        name = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
        return grpc.method_handlers_generic_handler(
            name, {"Export": grpc.unary_unary_rpc_method_handler(export)}
        )

    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [service("logs"), service("metrics")])
        endpoint.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield endpoint
        finally:
            server.stop(None).wait()
