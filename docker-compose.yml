# A Collector, Jaeger, otel-trajectory and a demo agent, reachable from this machine only.
# docs/guides/collector.md shows how to make the secrets in .env, and how to add Tempo with Grafana, or ClickHouse.
name: otel-trajectory

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: >-
      --config=/etc/otelcol/jaeger.yaml
      ${USE_TEMPO:+--config=/etc/otelcol/tempo.yaml --config=/etc/otelcol/compose/jaeger-and-tempo.yaml}
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      OTEL_TRAJECTORY_WRITE_TOKEN: &write_token ${OTEL_TRAJECTORY_WRITE_TOKEN:?see docs/guides/collector.md to make .env}
    volumes:
      - ./collector-config:/etc/otelcol:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on:
      jaeger:
        condition: service_started
      otel-trajectory:
        condition: service_healthy

  otel-trajectory:
    build: .
    # A server that others can reach needs a retention policy. One that you set later is left alone.
    command:
      - sh
      - -ec
      - |
        if otel-trajectory retention show --json | grep -q '"policy":null'; then
          otel-trajectory retention set forever
        fi
        exec otel-trajectory serve --host 0.0.0.0
    environment:
      OTEL_TRAJECTORY_STORE: ${USE_CLICKHOUSE:+clickhouse://trajectory:${CLICKHOUSE_PASSWORD}@clickhouse:8123/trajectory}
      OTEL_TRAJECTORY_KEY: &key ${OTEL_TRAJECTORY_KEY:?see docs/guides/collector.md to make .env}
      OTEL_TRAJECTORY_WRITE_TOKEN: *write_token
      OTEL_TRAJECTORY_READ_TOKEN: ${OTEL_TRAJECTORY_READ_TOKEN:?see docs/guides/collector.md to make .env}
      OTEL_TRAJECTORY_CHANGE_TOKEN: ${OTEL_TRAJECTORY_CHANGE_TOKEN:?see docs/guides/collector.md to make .env}
      OTEL_TRAJECTORY_JAEGER_URL: http://localhost:16686
      OTEL_TRAJECTORY_GRAFANA_URL: ${USE_TEMPO:+http://localhost:3000}
    volumes:
      - trajectories:/data
    ports:
      - 127.0.0.1:4319:4318
    depends_on:
      clickhouse:
        condition: service_healthy
        required: false

  demo-agent:
    build: .
    # The named runs of `otel-trajectory demo`, which would also read them back, as a Collector cannot.
    command: [python, -c, "from otel_trajectory.demo.processes import record_stories; record_stories()"]
    environment:
      OTEL_SERVICE_NAME: demo-agent
      OTEL_TRAJECTORY_STORE: http://collector:4318
      OTEL_TRAJECTORY_KEY: *key
    healthcheck:
      disable: true
    depends_on: [collector]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
      OTEL_TRACES_SAMPLER: always_off  # or else it stores traces of its own searches
    ports:
      - 127.0.0.1:16686:16686

  tempo:
    profiles: [tempo]
    image: grafana/tempo:3.0.3
    command: [-target=all, -config.file=/etc/tempo.yaml]
    volumes:
      - ./collector-config/compose/tempo-server.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo

  grafana:
    profiles: [tempo]
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/guides/collector.md to make .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./collector-config/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/tempo.yaml:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [tempo]

  clickhouse:
    profiles: [clickhouse]
    image: clickhouse/clickhouse-server:26.3
    environment:
      CLICKHOUSE_DB: trajectory
      CLICKHOUSE_USER: trajectory
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?see docs/guides/collector.md to make .env}
    volumes:
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      # By its name, because while it sets itself up it already answers on loopback.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 2s
      retries: 60

volumes:
  trajectories:
  tempo:
  clickhouse:
