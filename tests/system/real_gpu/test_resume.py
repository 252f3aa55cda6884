"""A loop on the card that is stopped again and again writes what plain Python has it write."""

import itertools
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from boinctask._wire import AUTO_VARIABLE
from support import card, forking
from support.counted import PRELUDE, work_of

pytestmark = card.needed

STEPS = 6
SCRIPTS = Path(__file__).parents[1] / "resume/scripts"
START = """
import torch, boinctask
from torch import nn
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True

def be_busy():
    "Keep the present stream waiting for longer than a save takes to begin."
    torch.cuda._sleep(500_000_000)

def weights(model):
    return [each.tolist() for each in model.state_dict().values()]
"""


class Loop(NamedTuple):
    set_up: str
    body: str
    state: str  # the names to give to `steps`
    result: str

    def script(self, is_automatic):
        named = ", ".join(f"{name}={name}" for name in self.state.split())
        steps = f"range({STEPS})" if is_automatic else f"boinctask.steps({STEPS}, {named})"
        body = textwrap.indent(textwrap.dedent(self.body), "    ")
        return "\n".join(
            [
                PRELUDE + START + textwrap.dedent(self.set_up),
                f"for step in {steps}:\n    work()\n{body}",
                f"torch.cuda.synchronize()\ndeliver({self.result})",
            ]
        )


def recurrent(layer):
    return Loop(
        f"""
        model = {layer}.cuda()
        optimizer = torch.optim.Adam(model.parameters())
        """,
        """
        optimizer.zero_grad()
        model(torch.randn(5, 2, 4, device="cuda"))[0].sum().backward()
        optimizer.step()
        """,
        "model optimizer",
        "weights(model)",
    )


LOOPS = {
    "mixed precision": Loop(
        """
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 1)
        model = nn.Sequential(*layers).cuda().to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler(init_scale=2.0**17, growth_interval=2)
        """,
        """
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.randn(8, 3, 4, 4, device="cuda")).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        """,
        "model optimizer scaler",
        "weights(model), scaler.get_scale()",
    ),
    "an LSTM, whose weights are views of one buffer": recurrent("nn.LSTM(4, 4, 2)"),
    "an LSTM with dropout": recurrent("nn.LSTM(4, 4, 2, dropout=0.5)"),
    "a generator from the set-up": Loop(
        "noise, drawn = torch.Generator('cuda').manual_seed(1), []",
        "drawn.append(torch.rand((), device='cuda', generator=noise))",
        "noise drawn",
        "torch.stack(drawn).tolist()",
    ),
    "a generator that the loop makes": Loop(
        "noises, drawn = [], []",
        """
        noises.append(torch.Generator("cuda").manual_seed(step))
        drawn += [torch.rand((), device="cuda", generator=each).item() for each in noises]
        """,
        "noises drawn",
        "drawn",
    ),
    "the card's global generator in a variable": Loop(
        """
        torch.cuda.init()
        noises, drawn = [], []
        """,
        """
        noises.append(torch.cuda.default_generators[0])
        drawn.append(torch.rand((), device="cuda", generator=noises[0]).item())
        drawn.append(torch.rand((), device="cuda").item())
        """,
        "noises drawn",
        "drawn",
    ),
    "work that another stream has yet to do": Loop(
        """
        total, side = torch.zeros(4, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
        """,
        """
        with torch.cuda.stream(side):
            be_busy()
            total.add_(step)
        """,
        "total",
        "total.tolist()",
    ),
    "set-up that another stream has yet to do": Loop(
        """
        total, side = torch.zeros(4, device="cuda").add_(1), torch.cuda.Stream()
        with torch.cuda.stream(side):
            be_busy()
            total.add_(1)
        """,
        """
        torch.cuda.synchronize()
        total.add_(step)
        """,
        "total",
        "total.tolist()",
    ),
    "a copy to pinned memory that is on its way": Loop(
        f"log, counts = torch.zeros({STEPS}).pin_memory(), torch.arange(1.0, 99, device='cuda')",
        """
        be_busy()
        log[step].copy_(counts[step], non_blocking=True)
        """,
        "log",
        "log.tolist()",
    ),
    "events that time each step": Loop(
        """
        total, times = torch.zeros(4, device="cuda"), []
        begun, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        """,
        """
        begun.record()
        total.add_(torch.rand_like(total))
        ended.record()
        ended.synchronize()
        times.append(begun.elapsed_time(ended))
        """,
        "total times",
        "total.tolist(), len(times)",
    ),
    "a CUDA graph": Loop(
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1)).cuda()
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)
        x = torch.ones(8, 4, device="cuda")
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            model(x).square().mean().backward()
            optimizer.step()
        torch.cuda.current_stream().wait_stream(side)
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            model(x).square().mean().backward()
            optimizer.step()
        """,
        """
        x.normal_()
        graph.replay()
        """,
        "model optimizer",
        "weights(model)",
    ),
    "a model that the loop moves to the card and back": Loop(
        "model = nn.Linear(4, 1)",
        """
        model.to("cpu" if step % 3 == 2 else "cuda")
        model.weight.data.add_(torch.rand_like(model.weight))
        """,
        "model",
        "weights(model)",
    ),
    "the card as the default device": Loop(
        """
        torch.set_default_device("cuda")
        data = torch.utils.data.DataLoader(
            torch.randn(16, 2), 4, shuffle=True, generator=torch.Generator("cuda").manual_seed(1)
        )
        batches, seen = boinctask.Batches(data), []
        """,
        "seen.append(next(batches) + torch.rand(()))",
        "batches seen",
        "torch.stack(seen).tolist()",
    ),
    "workers and pinned batches": Loop(
        """
        data = torch.utils.data.DataLoader(
            torch.randn(16, 2), 4, shuffle=True, num_workers=2, pin_memory=True
        )
        batches, seen = boinctask.Batches(data), []
        """,
        "seen.append(next(batches).cuda(non_blocking=True))",
        "batches seen",
        "torch.stack(seen).tolist()",
    ),
    "sparse, complex and 16-bit tensors": Loop(
        """
        kinds = torch.bfloat16, torch.complex64, torch.int64
        held = [torch.ones(2, 2, dtype=kind, device="cuda") for kind in kinds]
        held.append(torch.eye(2, device="cuda").to_sparse())
        """,
        "held[:] = [each + each for each in held]",
        "held",
        "[(each.device, each.to_dense().tolist()) for each in held]",
    ),
}
ROUTES = [
    (name, route)
    for name, loop in LOOPS.items()
    for route in ("steps", "auto")
    if route == "steps" or not ("boinctask" in loop.set_up or "CUDAGraph" in loop.set_up)
]


@pytest.mark.parametrize(("name", "route"), ROUTES)
def test_a_loop(job, name, route):
    script = LOOPS[name].script(is_automatic=route == "auto")
    clean = job(script).run_plainly()
    rough = job(script, variables={AUTO_VARIABLE: "1"} if route == "auto" else {})
    rough.run([forking.quit_at(2), forking.kill_at(1), forking.quit_at(2)])
    assert rough.notes == set()
    assert rough.files("out") == clean.files("out") != {}
    assert (rough.launches, work_of(rough)) == (4, STEPS)


def test_automatic_checkpoints_leave_a_cuda_graph_alone(job):
    """The graph changes tensors that no variable of its loop leads to."""
    loop = Loop(
        """
        total, graph = torch.ones(1 << 20, device="cuda").mul_(1), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(3):
                total.mul_(2)
        """,
        "graph.replay()",
        "",
        "total[0].item()",
    )
    stopped = job(loop.script(is_automatic=True), variables={AUTO_VARIABLE: "1"})
    stopped.run([forking.quit_at(2)])
    assert stopped.files("out") == {"out": b"262144.0\n"}
    assert stopped.saves == 0
    assert any("graph: cannot pickle 'CUDAGraph'" in note for note in stopped.notes)


def test_a_full_card_does_not_cost_the_automatic_checkpoint(job):
    loop = Loop(
        """
        held = []
        if "IS_FULL" in os.environ:
            torch.cuda.set_per_process_memory_fraction(0.0)
        """,
        "held.append(torch.rand(4, device='cuda'))",
        "",
        "len(held)",
    )
    stopped = job(loop.script(is_automatic=True), variables={AUTO_VARIABLE: "1"})
    stopped.launch(forking.quit_at(3))
    stopped.variables["IS_FULL"] = "1"
    assert stopped.status_of_launch() == 1
    assert "CUDA out of memory" in stopped.log
    del stopped.variables["IS_FULL"]
    assert (stopped.run().files("out"), work_of(stopped)) == ({"out": b"6\n"}, STEPS)


def test_a_task_that_loses_its_card_and_gets_it_back(job):
    script = """
        import stops, torch, boinctask
        model = torch.nn.Linear(1, 1).to("cuda" if torch.cuda.is_available() else "cpu")
        optimizer = torch.optim.Adam(model.parameters())
        for step in boinctask.steps(3, model=model, optimizer=optimizer):
            stops.here()
            model(torch.ones(1, device=model.weight.device)).backward()
            optimizer.step()
            state = optimizer.state[model.weight]
            print(int(state["step"]), state["exp_avg"].device.type, file=open("out", "a"))
    """
    moved = job(script)
    for device, visible in (("cuda", "0"), ("cpu", "-1"), ("cuda", "0")):
        moved.device, moved.variables = device, {"CUDA_VISIBLE_DEVICES": visible}
        moved.launch(forking.quit_at(1))
    assert moved.files("out") == {"out": b"1 cuda\n2 cpu\n3 cuda\n"}


@pytest.mark.parametrize("route", ["steps", "auto"])
def test_a_large_tensor_on_the_card_takes_little_main_memory(job, route):
    loop = Loop(
        """
        import resource
        large = torch.zeros(1 << 28, device="cuda")
        large.add_(0).sum().item()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        """,
        """
        large[step::STEPS].add_(step)
        """.replace("STEPS", str(STEPS)),
        "large",
        "large[-6:].tolist(), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 18",
    )
    script = loop.script(is_automatic=route == "auto")
    rough = job(script, variables={AUTO_VARIABLE: "1"} if route == "auto" else {})
    rough.run([forking.quit_at(2)])
    assert rough.files("out") == {"out": b"[4.0, 5.0, 0.0, 1.0, 2.0, 3.0] 0\n"}


FRAMEWORK_CASES = {
    "lightning_fit.py": (
        "lightning",
        "batches plateau weight_averaging workers stream on_card recurrent",
    ),
    "huggingface_train.py": ("transformers.trainer", "accumulation stream workers half_precision"),
    "sb3_learn.py": ("stable_baselines3", "ppo dqn sac"),
}


@pytest.mark.parametrize(
    ("name", "case"),
    [(name, case) for name, (_, cases) in FRAMEWORK_CASES.items() for case in cases.split()],
)
def test_a_framework(job, name, case):
    script = (SCRIPTS / name).read_text() + "assert torch.cuda.max_memory_allocated()\n"
    modules = [FRAMEWORK_CASES[name][0]]
    clean, rough = (job(f"import torch\n{script}", modules, args=[case]) for _ in range(2))
    clean.run_plainly()
    rough.run(itertools.cycle([forking.quit_at(2), forking.kill_at(2)]))
    assert rough.files("out") == clean.files("out") != {}
    assert rough.launches > 2
    assert rough.notes == set()
