FROM python:3.13.7-slim

COPY pyproject.toml README.md LICENSE /source/
COPY otel_trajectory /source/otel_trajectory
RUN pip install --no-cache-dir '/source[server,clickhouse]' && rm -r /source

RUN useradd --uid 10001 --create-home --home-dir /data trajectory
USER 10001
WORKDIR /data
VOLUME /data

EXPOSE 4317 4318
HEALTHCHECK --interval=5s --timeout=3s --start-period=20s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4318/healthz')"]
CMD ["otel-trajectory", "serve", "--host", "0.0.0.0"]
