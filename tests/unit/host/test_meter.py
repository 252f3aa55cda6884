import pytest

from boincwrap.host import memory
from boincwrap.host.memory import Meter, Usage


class Machine:
    """A clock, and processes that share 1000 bytes and take `cost` of CPU time to measure."""

    def __init__(self):
        self.now = self.cpu = 0.0
        self.cost = 1

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.cpu

    def measure(self, usages):
        self.cpu += self.cost
        return {pid: each.resident - 1000 + 1000 // len(usages) for pid, each in usages.items()}


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(memory, "time", made := Machine())
    return made


def total(meter, *sizes):
    return sum(meter.shares({pid: Usage(size, size) for pid, size in enumerate(sizes)}).values())


def test_one_process_is_never_walked(machine):
    assert (total(Meter(machine.measure), 1000), machine.cpu) == (1000, 0)


def test_between_walks_growth_counts_and_a_fork_does_not(machine):
    meter = Meter(machine.measure)
    assert total(meter, 1000, 1100) == 1100
    assert total(meter, 1000, 1100, 1000) == 1100
    assert total(meter, 1000, 1300, 1050) == 1350
    assert machine.cpu == 1


def test_a_tree_that_keeps_changing_is_walked_within_the_budget(machine):
    meter = Meter(machine.measure)
    for second in range(20_000):
        machine.now = second
        total(meter, *[1000] * (2 + second % 7))
    assert 1 < machine.cpu <= 0.0004 * machine.now


@pytest.mark.parametrize(("cost", "walks"), [(0.001, 6), (0.012, 2)])
def test_a_steady_tree_is_walked_again_without_spending_the_savings(machine, cost, walks):
    machine.cost = cost
    meter = Meter(machine.measure)
    for second in range(60):
        machine.now = second
        total(meter, 1000, 1000)
    assert machine.cpu == pytest.approx(walks * cost)
