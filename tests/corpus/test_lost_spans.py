"""Real recordings from which an exporter has dropped a span."""

import pytest

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.settings import Settings
from support.outlines import ending, gap_kinds, outline
from support.recordings import recording


def folded(records):
    return fold_records("run", records, now=0, settings=Settings())


@pytest.mark.parametrize("producer", ["strands", "vercel-ai-v7"])
def test_the_calls_of_a_turn_whose_span_was_lost_stay_in_their_agent(producer):
    records = Reader(Settings()).records(recording(f"cases/{producer}/basic"))
    whole = folded(records)
    turns = [record for record in records if record.kind == "group"]
    assert len(turns) == 3
    for lost in turns:
        run = folded([record for record in records if record is not lost])
        assert (outline(run), ending(run), run.answer) == (outline(whole), ending(whole), whole.answer)
        assert "missing_parent" in gap_kinds(run)
