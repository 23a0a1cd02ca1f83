"""One agent as a WSGI, an ASGI and a Celery application. A job's name is its run id."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import otel_trajectory as trajectory

trajectory.install()


@trajectory.tool(irreversible=True)
def refund(order):
    return "Refunded"


def job(name):
    with trajectory.run("Refund", run_id=name) as run:
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(refund, name).result()
        Path(f"{name}.working").touch()
        time.sleep(600 if name == "endless" else 0)
        run.finish(answer)
    Path(f"{name}.done").touch()


def wsgi(environ, start_response):
    job(environ["PATH_INFO"][1:])
    start_response("200 OK", [])
    return [b""]


async def asgi(scope, receive, send):
    await asyncio.to_thread(job, scope["path"][1:])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


def celery_app():
    from celery import Celery

    app = Celery(broker="filesystem://")
    folders = dict.fromkeys(
        ("data_folder_in", "data_folder_out", "control_folder"), os.environ["BROKER_FOLDER"]
    )
    app.conf.broker_transport_options = folders | {"polling_interval": 0.05}
    app.task(job, name="job")
    return app


if "BROKER_FOLDER" in os.environ:
    app = celery_app()
