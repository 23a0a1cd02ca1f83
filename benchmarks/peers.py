"""The peers, each installed in an environment of its own and kept from calling out."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "build" / "peers"
REQUIREMENTS = {
    "mlflow": ["mlflow==3.19.0"],
    "phoenix": ["arize-phoenix==20.26.1", "opentelemetry-sdk<1.46"],
    "mlflow-tracing": ["mlflow-tracing==3.19.0", "opentelemetry-exporter-otlp-proto-http"],
    "langfuse": ["langfuse==5.4.0"],
    "logfire": ["logfire==6.3.0"],
}
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_HOST": "127.0.0.1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGFUSE_MEDIA_UPLOAD_ENABLED": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}


def environment(**more):
    return (
        {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | OFFLINE | more
    )


def programs(peer):
    """The folder of a peer's programs, installed on first use."""
    folder = FOLDER / peer
    if not (folder / "installed").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run(
            [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True
        )
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder]
        subprocess.run([*install, *REQUIREMENTS[peer]], check=True)
        for server in folder.glob("lib/*/site-packages/phoenix/server/grpc_server.py"):
            # It binds its gRPC port to every address, whatever PHOENIX_HOST says.
            loopback = server.read_text().replace("[::]:", "127.0.0.1:")
            server.unlink()  # it may be a hard link into the installer's cache
            server.write_text(loopback)
        (folder / "installed").touch()
    return folder / "bin"
