import collections
import dataclasses
import functools
import io
import random
import threading
import types

import pytest

import boinctask
from boinctask._errors import CannotResume
from boinctask._frameworks import attributes
from boinctask._graph import memory


def resumed(launch, make, change):
    """Make the state, change it, save it; make it again and resume."""
    launch()
    before = make()
    checkpoint = boinctask.Checkpoint(before)
    assert not checkpoint.resumed
    change(before)
    checkpoint.save()
    launch()
    after = make()
    originals = dict(after)
    assert boinctask.Checkpoint(after).resumed
    assert all(after[name] is originals[name] for name in after)
    return before, after


class Counter:
    def __init__(self):
        self.count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_containers_are_restored_in_place_with_their_aliases(launch):
    def make():
        shared = [1]
        return {
            "table": {"shared": shared, "gone": 1, "counters": (Counter(),)},
            "shared": shared,
            "recent": collections.deque(maxlen=2),
            "seen": set(),
            "totals": collections.Counter(),
        }

    def change(state):
        state["shared"].append(2)
        del state["table"]["gone"]
        state["table"]["counters"][0].count = 5
        state["table"]["joined"] = Counter()
        state["recent"].extend("abc")
        state["seen"].add(3)
        state["totals"]["x"] += 2

    _, after = resumed(launch, make, change)
    assert after["table"]["shared"] is after["shared"]
    assert after["shared"] == [1, 2]
    assert list(after["table"]) == ["shared", "counters", "joined"]
    assert after["table"]["counters"][0].count == 5
    assert after["recent"] == collections.deque("bc", maxlen=2)
    assert (after["seen"], after["totals"]) == ({3}, {"x": 2})


class Meter:
    count = 0


class Slotted:
    __slots__ = ("__hidden", "gone", "value")

    def hide(self, value):
        self.__hidden = value

    def hidden(self):
        return self.__hidden


@dataclasses.dataclass(frozen=True)
class Frozen:
    seen: list


class Sealed(dict):
    def __setitem__(self, key, value):
        raise TypeError


def test_plain_objects_are_restored_in_place_at_any_depth(launch):
    outside = []

    def make():
        meter, slotted, frozen, sealed = Meter(), Slotted(), Frozen([]), Sealed(a=1)
        slotted.gone, slotted.value = 1, (types.SimpleNamespace(meter=meter),)
        outside[:] = meter, slotted, frozen.seen, sealed
        later = functools.partial(print, frozen)
        return {"meters": {"train": [slotted]}, "own": types.SimpleNamespace(a=later, b=sealed)}

    def change(state):
        meter, slotted, seen, sealed = outside
        meter.count += 3
        meter.owner, sealed.tag = slotted, "x"
        slotted.hide(seen)
        del slotted.gone
        seen.append(1)
        dict.__setitem__(sealed, "a", 2)

    resumed(launch, make, change)
    meter, slotted, seen, sealed = outside
    assert (meter.count, seen, sealed, sealed.tag) == (3, [1], {"a": 2}, "x")
    assert meter.owner is slotted
    assert slotted.hidden() is seen
    assert not hasattr(slotted, "gone")


def test_what_the_loop_has_made_keeps_its_aliases_across_the_state(launch):
    def change(state):
        state["a"].append([1])
        state["b"].append(state["a"][0])

    _, after = resumed(launch, lambda: {"a": [], "b": []}, change)
    assert after["a"][0] is after["b"][0]


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.large
def test_a_chain_that_is_too_long_for_pickle(launch, is_new):
    def lengthen(link):
        for number in range(20_000):
            link.next = Meter()
            link = link.next
            link.count = number

    def make():
        head = Meter()
        if not is_new:
            lengthen(head)
        return {"head": head}

    _, after = resumed(launch, make, lambda state: lengthen(state["head"]) if is_new else None)
    link = after["head"]
    while hasattr(link, "next"):
        link = link.next
    assert link.count == 19_999


@pytest.mark.parametrize("lengths", [(2, 5), (5, 2)])
def test_a_set_up_that_differs_from_launch_to_launch(launch, lengths):
    remaining = iter(lengths)

    def make():
        return {"all": [Meter() for _ in range(next(remaining))], "queue": [collections.deque()]}

    def change(state):
        for number, meter in enumerate(state["all"]):
            meter.count = number

    _, after = resumed(launch, make, change)
    assert [meter.count for meter in after["all"]] == list(range(lengths[0]))


def test_what_holds_no_state_is_left_to_the_set_up(launch):
    made = []

    def make():
        made[:] = threading.Lock(), lambda: 1, object()
        return {"tools": list(made), "text": io.StringIO()}

    def change(state):
        state["tools"].reverse()
        state["text"].write("so far")

    _, after = resumed(launch, make, change)
    assert after["tools"] == made[::-1]
    assert (after["text"].getvalue(), after["text"].tell()) == ("so far", 6)


@pytest.mark.parametrize("value", [(n for n in [1]), threading.Thread()])
def test_what_cannot_be_saved_deep_inside_is_refused_by_name_at_the_start(launch, value):
    launch()
    with pytest.raises(CannotResume, match=r"parts\['a'\]\.stream. cannot be saved"):
        boinctask.steps(3, parts={"a": types.SimpleNamespace(stream=value)})


class Reader:
    """Its own pickling makes a new generator."""

    def __init__(self):
        self.__setstate__({"at": 0})

    def __getstate__(self):
        return {"at": self.at}

    def __setstate__(self, state):
        self.at = state["at"]
        self.lines = (n for n in range(self.at, 9))


def test_an_object_that_only_its_own_pickling_can_save_is_stored_by_value(launch):
    def change(state):
        state["readers"][0].at = 4

    _, after = resumed(launch, lambda: {"readers": [Reader()]}, change)
    assert next(after["readers"][0].lines) == 4


def test_generators_go_on_where_they_were(launch):
    def change(state):
        state["own"].random(), random.random()

    random.seed(4)
    expected = random.Random(4)
    expected.random()
    before, after = resumed(launch, lambda: {"own": random.Random()}, change)
    assert after["own"].random() == before["own"].random()
    assert random.random() == expected.random()


@pytest.mark.parametrize("kind", [dict, types.SimpleNamespace])
def test_variables_are_rebound(launch, kind):
    spaces = []

    def make():
        spaces.append(kind(best=0.0, other=0))
        return {"names": boinctask.variables(spaces[-1], "best")}

    def change(_):
        (spaces[0] if kind is dict else vars(spaces[0])).update(best=9.5, other=1)

    resumed(launch, make, change)
    assert spaces[1] == kind(best=9.5, other=0)


def test_a_functions_locals_are_refused():
    best = 0
    with pytest.raises(TypeError, match="locals"):
        boinctask.variables(locals(), "best")


@pytest.mark.parametrize("value", [0, 1.5, "text", None, object(), (1, 2)])
def test_what_cannot_be_restored_in_place_is_refused_by_name(value):
    with pytest.raises(TypeError, match=r"'best.*boinctask\.variables"):
        boinctask.steps(3, best=value)


def test_other_state_than_was_saved_cannot_resume(launch):
    launch()
    boinctask.Checkpoint({"old": []}).save()
    launch()
    with pytest.raises(CannotResume, match="new, old"):
        boinctask.Checkpoint({"new": []})


def test_numpy(launch):
    numpy = pytest.importorskip("numpy")

    def make():
        arrays = numpy.zeros((2, 3)), numpy.zeros((3, 2)).T, numpy.zeros(9)[::2]
        return {
            "arrays": arrays,
            "new": numpy.random.default_rng(),
            "old": numpy.random.RandomState(),
        }

    def change(state):
        for array in state["arrays"]:
            array += state["new"].random(array.shape)
        numpy.random.seed(3)

    before, after = resumed(launch, lambda: numpy.random.seed() or make(), change)
    assert all((a == b).all() for a, b in zip(before["arrays"], after["arrays"]))
    assert [after[k].random() for k in ("new", "old")] == [
        before[k].random() for k in ("new", "old")
    ]
    assert numpy.random.random() == numpy.random.RandomState(3).random()


def test_views_share_their_memory_as_before(launch):
    numpy = pytest.importorskip("numpy")

    def make():
        grid = numpy.zeros(12).reshape(3, 4)
        return {"grid": grid, "same": [grid], "made": [], "fixed": numpy.frombuffer(b"abcdefgh")}

    def change(state):
        fresh = numpy.ones((2, 3, 4)).transpose(1, 0, 2) + 1
        state["made"] += [
            state["grid"][1, ::-1],
            fresh,
            fresh[0],
            numpy.array([state["same"], 1], object),
        ]

    before, after = resumed(launch, make, change)
    row, fresh, part, objects = after["made"]
    row[0], part[0, 0] = 5, 7
    assert (after["grid"][1, 3], fresh[0, 0, 0], fresh[1, 1, 1]) == (5, 7, 2)
    assert fresh.strides == before["made"][1].strides
    assert after["same"][0] is after["grid"]
    assert objects[0] is after["same"]


def test_an_array_of_another_shape_cannot_resume(launch):
    numpy = pytest.importorskip("numpy")
    lengths = iter((2, 3))
    with pytest.raises(CannotResume, match="'total' has another type or shape"):
        resumed(launch, lambda: {"total": numpy.zeros(next(lengths))}, lambda state: None)


def test_all_of_a_module_and_its_optimizer(launch):
    torch = pytest.importorskip("torch")

    def make():
        model = torch.nn.Sequential(torch.nn.LazyLinear(3), torch.nn.Linear(3, 1))
        model[1].bias.requires_grad_(False)
        return {
            "model": model,
            "optimizer": torch.optim.SGD(model[1].parameters(), 0.1),
            "best": {},
        }

    def change(state):
        model = state["model"]
        model[1].bias.requires_grad_(True)
        model(torch.ones(2)).backward()
        state["optimizer"].add_param_group({"params": model[0].parameters(), "lr": 0.5})
        model[1].eval()
        model.temperature = 0.3
        state["best"].update(model.state_dict())

    before, after = resumed(launch, make, change)
    for state in (before, after):
        state["optimizer"].step()
    model = after["model"]
    assert (model.temperature, model[0].training, model[1].training) == (0.3, True, False)
    assert model[1].bias.requires_grad
    assert type(model[0]) is torch.nn.Linear
    assert after["optimizer"].param_groups[1]["params"][0] is model[0].weight
    for found in (model.state_dict(), after["best"]):  # the latter is no copy, and never was
        torch.testing.assert_close(dict(found), dict(before["model"].state_dict()), rtol=0, atol=0)


def test_what_a_module_holds_and_cannot_be_saved_is_named_in_a_note(launch):
    torch = pytest.importorskip("torch")

    def make():
        model = torch.nn.Linear(1, 1)
        model.early = (n for n in [1])
        return {"model": model}

    events = launch()
    state = make()
    checkpoint = boinctask.Checkpoint(state)
    state["model"].late = (n for n in [1])
    state["model"].pending = state["model"](torch.ones(1))
    checkpoint.save()
    notes = [event.text.partition(" is not restored")[0] for event in events[:-1]]
    assert notes == ["model.early", "model.late"]
    launch()
    again = make()
    boinctask.Checkpoint(again)
    assert torch.equal(again["model"].weight, state["model"].weight)
    assert next(again["model"].early) == 1
    assert torch.equal(again["model"].pending, state["model"].pending)
    with pytest.raises(CannotResume, match="graph that was built before the checkpoint"):
        again["model"].pending.backward()


class ShortOfMemory:
    __slots__ = ()

    def __reduce__(self):
        return bytes, (bytes(1 << 60),)


@pytest.mark.parametrize("is_new", [False, True])
def test_no_state_is_left_out_for_a_lack_of_memory(launch, is_new):
    class Owner:
        def __getstate__(self):  # so what it holds is left out, if that cannot be saved
            return vars(self)

    def save():
        owner = Owner()
        owner.held = None if is_new else ShortOfMemory()
        checkpoint = boinctask.Checkpoint({"owner": owner})
        owner.held = ShortOfMemory()
        checkpoint.save()

    launch()
    with pytest.raises(MemoryError):
        save()


def test_no_attribute_of_a_callback_is_left_out_for_a_lack_of_memory():
    with pytest.raises(MemoryError):
        attributes.split(types.SimpleNamespace(held=ShortOfMemory()), skip=())


def test_a_lack_of_memory_does_not_hide_that_training_feeds_a_stream():
    torch = pytest.importorskip("torch")
    from boinctask._frameworks.feedback import Feedback

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(self.replays)

    model, stream = torch.nn.Module(), Stream()
    model.replays = stream.replays = ShortOfMemory()
    with pytest.raises(MemoryError):
        Feedback(model, [torch.utils.data.DataLoader(stream)])


def test_torch(launch):
    torch = pytest.importorskip("torch")

    def make():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        return {
            "model": model,
            "optimizer": torch.optim.Adam(model.parameters()),
            "leaf": torch.randn(2, requires_grad=True),
            "generator": torch.Generator(),
            "later": [],
        }

    def change(state):
        state["model"](torch.randn(4, 3, generator=state["generator"])).sum().backward()
        state["optimizer"].step()
        state["later"] += [
            torch.randn(2, 3).T,
            torch.randn(3).bfloat16(),
            torch.empty(0),
            torch.tensor(True),
            torch.eye(2).to_sparse(),
            torch.nn.Parameter(torch.randn(2)),
        ]

    before, after = resumed(launch, make, change)
    exactly = {"rtol": 0, "atol": 0}
    torch.testing.assert_close(after["model"].state_dict(), before["model"].state_dict(), **exactly)
    saved = [state["optimizer"].state_dict()["state"] for state in (before, after)]
    torch.testing.assert_close(*saved, **exactly)
    torch.testing.assert_close(after["later"], before["later"], **exactly)
    assert after["later"][0].stride() == (1, 3)
    assert torch.equal(after["leaf"], before["leaf"])
    assert torch.equal(after["generator"].get_state(), before["generator"].get_state())


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.large
def test_saving_makes_no_second_copy(launch, library):
    ones = pytest.importorskip(library).ones
    resource = pytest.importorskip("resource")
    launch()
    checkpoint = boinctask.Checkpoint({"big": ones(60_000_000), "later": []})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    checkpoint.save()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 30_000  # kB


@pytest.mark.parametrize(("length", "sizes"), [(0, [0]), (4, [16]), (10, [16, 16, 8])])
def test_a_gpus_block_passes_through_main_memory_in_pieces(monkeypatch, length, sizes):
    """The CPU stands in for the GPU."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(memory, "_PIECE_BYTES", 16)
    saved, restored = memory.Block(torch.rand(length)), memory.Block(torch.zeros(length))
    whole = saved.digest()
    saved.is_on_gpu = restored.is_on_gpu = True
    pieces = [bytes(piece) for piece in saved.pieces()]
    restored.read_from(io.BytesIO(b"".join(pieces)))
    assert (list(map(len, pieces)), saved.digest()) == (sizes, whole)
    assert torch.equal(restored.owner, saved.owner)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_resume_in_mid_epoch_with_any_number_of_workers(launch, workers):
    torch = pytest.importorskip("torch")

    def make(workers=0):
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(
            range(10), 3, shuffle=True, num_workers=workers, collate_fn=augment
        )
        return {"batches": boinctask.Batches(loader)}

    def take(state, count):
        return [(next(state["batches"]), torch.rand(1).item()) for _ in range(count)]

    expected = take(make(), 10)
    assert sorted(n for (batch, _), _ in expected[:4] for n in batch) == list(range(10))
    assert expected[0][0][0] != expected[4][0][0]
    _, after = resumed(launch, lambda: make(workers), lambda state: take(state, 6))
    assert take(after, 4) == expected[6:]


def augment(batch):
    return batch, random.random()
