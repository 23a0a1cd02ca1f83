"""Every recording in the corpus's three archives, as a batch."""

import json
from functools import cache

from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.protobuf import decode_protobuf
from support.corpus import archived, corpus


@cache
def recording_names():
    """Each is `archive/producer/scenario`."""
    names = {f"cases/{name}" for name in corpus()}
    for archive in ("more_producers", "other_tasks"):
        names |= {f"{archive}/{path.partition('.')[0]}" for path in archived(archive)}
    return sorted(names)


def recording(name, run_id=None):
    """A fresh batch. With `run_id`, its spans are stamped as baggage would have stamped them."""
    archive, _, path = name.partition("/")
    if archive == "cases":
        parts = [decode_json(json.dumps(request).encode()) for request in corpus()[path].requests()]
    else:
        endings = {".pb": "traces", ".traces.pb": "traces", ".logs.pb": "logs"}
        files = archived(archive)
        parts = [decode_protobuf(files.get(path + end, b""), signal) for end, signal in endings.items()]
    batch = Batch(
        [span for part in parts for span in part.spans], [log for part in parts for log in part.logs]
    )
    for span in batch.spans if run_id else ():
        if not span.name.startswith("create_agent"):  # agents are built before the run starts
            span.attributes = {**span.attributes, "run.id": run_id}
    return batch
