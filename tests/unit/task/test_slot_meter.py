import time

from boincwrap import files
from boincwrap.formats import layout
from boincwrap.task.slot_meter import SlotMeter
from support.tasks import write_files


def test_it_follows_the_apps_files_and_reads_the_launchers_once(tmp_path, monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    settled = {f"{layout.RUNTIME}/lib/a": b"1", f"{layout.SLOT_STORE}/id/b": b"22"}
    write_files(tmp_path, settled | {"input": b"4444"})
    meter = SlotMeter(tmp_path)
    assert meter.size_if_due() == files.size(tmp_path) == 7

    write_files(tmp_path, {f"{layout.WORK}/python/c": bytes(10), f"{layout.RUNTIME}/d": bytes(100)})
    now[0] += 9
    assert meter.size_if_due() is None
    now[0] += 1
    assert meter.size_if_due() == 17
