"""`run.auto_checkpoint`: scripts that know nothing of boinctask resume exactly, from any point."""

import itertools

import pytest

from boinctask._wire import FRACTION, FRESH_SET_UP
from support import forking
from support.counted import PRELUDE, work_of
from support.forking import kill_at, quit_at

pytestmark = forking.in_one_process

PLAIN = {
    "one loop": """
        total = 0
        for n in range(9):
            total += n * work()
        deliver(total, n)
    """,
    "nested, with work before and after": """
        rows, total = [], 0
        for epoch in range(3):
            order = random.sample(range(9), 3)
            epoch *= 10
            for n, item in enumerate(order):
                total += work() * item + epoch
            rows.append(total)
            for a, b in zip(order, reversed(order)):
                if a > b:
                    continue
                total -= work()
            else:
                deliver(rows)
        deliver(total)
    """,
    "while, and a branch that would not be taken again": """
        state = {"n": 0}
        while state["n"] < 9:
            if state["n"] % 3 == 0:
                left = 2
                while left:
                    state["n"] += 1
                    left -= 1
                    deliver(work())
            else:
                state["n"] += 1
                deliver("else", work())
    """,
    "break, and loops one after another": """
        values = []
        for n in itertools.count():
            values.append(work())
            if n == 4:
                break
        else:
            deliver("never")
        values.sort()
        deliver(n, values)
        try:
            while True:
                values.append(work())
                if len(values) > 9:
                    break
        finally:
            last = values[-1]
        deliver(values, last)
    """,
    "functions and closures": """
        def main():
            best, history = 0, []
            def note(value):
                nonlocal best
                best = max(best, value)
            def epoch(scale):
                total = random.random()
                try:
                    for n in range(3):
                        total += scale * work()
                        note(total)
                except ZeroDivisionError:
                    raise
                return total
            for scale in (1, 2, 3):
                history.append(epoch(scale))
            deliver(best, history)
        main()
    """,
    "methods in another module": """
        import helper
        results = []
        for n in range(3):
            walker = helper.Walker()
            result = walker.walk(3, work)
            results.append((result, lambda n=n: n))
        deliver([(each, f()) for each, f in results], helper.CALLS, helper.Walker.made)
        deliver(helper.Walker.walk.__doc__)
    """,
    "a loop inside one that cannot be saved": """
        def fold(size):
            total = 0
            for n in range(size):
                total += work()
            return total
        deliver([fold(size) for size in (3, 3)])
        for size in (n for n in (2, 3)):
            deliver(fold(size))
    """,
    "recursion": """
        def search(depth):
            total = depth
            for n in range(2):
                if depth:
                    part = search(depth - 1)
                else:
                    part = work()
                total = total * 2 + part
            return total
        deliver(search(2))
    """,
    "files": """
        with open("lines", "w") as file:
            file.write("a\\nb\\nc\\nd\\ne\\nf\\n")
        with open("lines") as lines, open("out", "w") as log:
            for line in lines:
                with open("last", "w") as last:
                    last.write(line)
                print(line, work(), file=log)
    """,
    "a dead variable that cannot be saved": """
        total = 0
        for n in range(6):
            stream = (work() for _ in range(9))
            total += next(stream)
        deliver(total)
    """,
}

TORCH = """
import numpy, torch, tqdm
from torch.utils.data import DataLoader, TensorDataset

class Noisy(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + torch.rand(4) + numpy.random.rand()

torch.manual_seed(0)
numpy.random.seed(0)
loader = DataLoader(Noisy(torch.randn(12, 4)), 3, {options})
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)

def train():
    model.train()
    bar = tqdm.tqdm(loader)
    for n, batch in enumerate(bar):
        loss = model(batch.float()).square().mean() * work()
        loss.backward()
        bar.set_description(str(n))
        if n % 2:
            optimizer.step()
            optimizer.zero_grad()

@torch.no_grad()
def score():
    model.eval()
    total = 0
    for batch in loader:
        total += model(batch.float()).sum() * work()
    return total.item()

for epoch in tqdm.trange(2):
    train()
    deliver(score())
    schedule.step()
deliver([each.tolist() for each in model.state_dict().values()])
"""


@pytest.mark.parametrize("python", ["3.9", "3.13"])  # they differ in how locals are set
@pytest.mark.parametrize("shape", PLAIN)
def test_a_quit_after_every_piece_of_work_repeats_none(auto, plain, shape, python):
    server = forking.server(python=python)
    clean = plain(PLAIN[shape], server=server)
    rough = auto(PLAIN[shape], server=server).run(itertools.repeat(quit_at(1)))
    assert rough.files() == clean.files() != {}
    assert work_of(rough) == work_of(clean)
    assert rough.launches == work_of(clean) + 1


def test_kills_between_the_quits(auto, plain):
    body = PLAIN["nested, with work before and after"]
    rough = auto(body).run(itertools.cycle([kill_at(3), quit_at(3)]))
    assert rough.files() == plain(body).files()
    assert (rough.notes, rough.board[FRACTION] > 0.6) == (set(), True)


@pytest.mark.parametrize(
    "options",
    [
        "shuffle=True",
        "shuffle=True, num_workers=1, generator=torch.Generator().manual_seed(1)",
        "sampler=torch.utils.data.WeightedRandomSampler(range(1, 13), 12)",
    ],
)
def test_a_shuffling_loader_in_the_middle_of_an_epoch(auto, plain, options):
    body = TORCH.format(options=options)
    clean, rough = plain(body), auto(body).run(itertools.repeat(quit_at(3)))
    assert rough.files() == clean.files()
    assert (work_of(rough), rough.launches, rough.notes) == (16, 6, set())


def short_of_memory(fault):
    """A loop that meets the fault at the moment which the variable IS_FULL names."""
    return f"""
        import torch
        def allocate(when):
            if os.environ.get("IS_FULL") == when:
                {fault}
        def remake():
            allocate("restore")
            return Large("save")
        class Large:
            __slots__ = ("when",)
            def __init__(self, when):
                self.when = when
            def __reduce__(self):
                allocate(self.when)
                return remake, ()
        held = [Large("survey")]
        for n in range(4):
            held.append(Large("save"))
            deliver(work(), len(held))
    """


@pytest.mark.parametrize("when", ["survey", "restore"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise RuntimeError('CUDA out of memory.')", "CUDA out of memory"),
        ("torch.empty(1 << 50)", "can't allocate memory"),
        ("bytes(1 << 60)", "MemoryError"),
    ],
)
def test_a_lack_of_memory_does_not_cost_the_checkpoint(auto, plain, when, fault, words):
    body = short_of_memory(fault)
    rough = auto(body)
    rough.launch(quit_at(2))
    rough.variables["IS_FULL"] = when
    assert (rough.status_of_launch(), words in rough.log) == (1, True)
    del rough.variables["IS_FULL"]
    assert (rough.run().files(), work_of(rough), rough.notes) == (plain(body).files(), 4, set())


@pytest.mark.parametrize("when", ["survey", "save"])
def test_a_script_with_no_memory_to_spare_for_checkpoints_runs_without(auto, plain, when):
    body = short_of_memory("bytes(1 << 60)")
    rough = auto(body)
    rough.variables["IS_FULL"] = when
    assert rough.run([quit_at(2)]).files() == plain(body).files()
    assert (rough.saves, ["MemoryError" in note for note in rough.notes]) == (0, [True])


def test_no_save_is_made_while_gradients_are_still_to_flow(auto, plain):
    body = """
        import torch
        weight = torch.ones(1, requires_grad=True)
        for episode in range(3):
            terms = []
            for step in range(3):
                terms.append(weight * weight * work())
            sum(terms).backward()
        deliver(weight.grad.item())
    """
    rough = auto(body).run(itertools.repeat(quit_at(1)))
    assert (rough.files(), rough.launches) == (plain(body).files(), 4)


@pytest.mark.parametrize(
    ("before", "inside", "named"),
    [
        ("numbers = (n for n in range(9))", "next(numbers)", "numbers: cannot pickle 'generator'"),
        ("import gzip; packed = gzip.open('z', 'wb')", "packed.write(b'x')", "packed."),
        ("kept = []", "kept.append(n for n in [1])", "kept: cannot pickle 'generator'"),
        (
            "from torch.utils import data; "
            "loader = data.DataLoader([1], num_workers=1, persistent_workers=True)",
            "list(loader)",
            "loader._iterator: its DataLoader has persistent_workers",
        ),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_script_runs(auto, plain, before, inside, named):
    body = f"{before}\nfor n in range(4):\n    {inside}\n    deliver(work())"
    rough = auto(body).run([quit_at(2)])
    assert rough.files("out") == plain(body).files("out")
    line = PRELUDE.lstrip().count("\n") + 2
    (note,) = rough.notes
    assert note.startswith(f"auto_checkpoint cannot save the loop at train.py:{line}: {named}")
    assert not rough.saves


LARGE = """
import numpy
data = {data}
for n in range(4):
    deliver(work() * (data[n] - data[0] == n))
"""


def test_large_data_that_the_loop_leaves_alone_is_not_stored(auto, plain):
    body = LARGE.format(data="numpy.arange(1e6)")
    rough = auto(body).run([quit_at(2)])
    assert (rough.files(), work_of(rough)) == (plain(body).files(), 4)
    assert max(each.stat().st_size for each in rough.checkpoints.glob("*-newest")) < 100_000


def test_it_is_stored_once_the_set_up_has_proved_to_vary(auto):
    rough = auto(LARGE.format(data="numpy.arange(1e6) + os.getpid()"))
    assert not rough.launch(quit_at(2))
    assert (rough.status_of_launch(), rough.board[FRESH_SET_UP]) == (1, 1)
    assert "has made data with other numbers than before" in rough.notes.pop()
    rough.run([quit_at(2)])
    assert work_of(rough) == 2 + 4


def test_a_set_up_with_no_seed_draws_the_same_in_each_launch(auto):
    body = """
        import numpy, torch
        drawn = numpy.random.rand() + torch.rand(1).item()
        seen = [drawn]
        for n in range(3):
            seen.append(work())
        deliver(seen[0] == drawn)
    """
    assert auto(body).run([quit_at(1)]).files() == {"out": b"True\n"}


def test_the_summary_says_when_a_long_script_had_no_loop_to_save(auto):
    body = """
        from boinctask._auto import runs
        runs._LONG_SECONDS = 0
        deliver(work())
    """
    (note,) = auto(body).run().notes
    assert note.startswith("auto_checkpoint saved nothing")


def test_a_traceback_keeps_its_lines(auto):
    failing = auto("def f():\n    for n in [1, 0]:\n        1 / n\nwhile True:\n    f()")
    assert failing.status_of_launch() == 1
    first = PRELUDE.lstrip().count("\n")
    assert f"line {first + 5}, in <module>\n    f()" in failing.log
    assert f"line {first + 3}, in f\n    1 / n" in failing.log


def test_loops_in_threads_and_workers_are_left_alone(auto, plain):
    body = """
        import multiprocessing, concurrent.futures
        def count(limit):
            total = 0
            for n in range(limit):
                total += n
            return total
        with multiprocessing.Pool(1) as pool, concurrent.futures.ThreadPoolExecutor() as threads:
            for n in range(4):
                deliver(work(), pool.map(count, [n, 9]), list(threads.map(count, [n])))
    """
    rough = auto(body).run([quit_at(2)])
    assert (rough.files(), work_of(rough), rough.notes) == (plain(body).files(), 4, set())
