"""A recording that release 0.1.0 of `postlink record` wrote. It is never to be made anew."""

from pathlib import Path

from postlink.recordings.formats import open_recording

RELEASED = Path(__file__).parent / "released" / "parcels.data.gz"


def test_its_samples_and_plv1_vtable_loads_are_all_read():
    with open_recording(str(RELEASED)) as recording:
        batches = [batch for _, batch in recording.iter_batches()]
    samples = sum(len(batch.ip) for batch in batches)
    assert (samples, sum(len(batch.access_ip) for batch in batches)) == (577, 1732)
