"""A script's objects are freed when plain Python frees them, and not at some later collection.

Otherwise each fold's model, and whatever a save has seen, would go on taking a card's memory.
"""

import textwrap

import pytest

from boinctask._wire import AUTO_VARIABLE
from support import forking
from support.forking import quit_at

pytestmark = forking.in_one_process

SCRIPT = """
import gc, time, boinctask
from boinctask import _saver
gc.disable()
_saver.Saver.is_due = lambda self: True

class Large:
    def __init__(self, name):
        self.name = name

    def __del__(self):
        deliver("freed", self.name)

def advance(model, n):
    work()
    time.sleep(0.06)  # an automatic loop looks no sooner whether a save is due
    model.part = Large(f"part {{n}} of {{model.name}}")
    deliver("step", n)

def fold(name):
    model = Large(name)
    model.done = 0
{loop}

fold("the first")
deliver("between")
fold("the second")
deliver("end")
"""

LOOPS = {
    "steps": """
        for n in boinctask.steps(4, model=model):
            advance(model, n)
    """,
    "steps and a break": """
        for n in boinctask.steps(9, model=model):
            advance(model, n)
            if n == 3:
                break
    """,
    "steps and an exception": """
        try:
            for n in boinctask.steps(9, model=model):
                advance(model, n)
                1 / (3 - n)
        except ZeroDivisionError:
            pass
    """,
    "variables": """
        for n in boinctask.steps(4, held=boinctask.variables(model, "done")):
            model.done += 1
            deliver(work())
    """,
    "Checkpoint": """
        checkpoint = boinctask.Checkpoint({"model": model})
        while model.done < 4:
            advance(model, model.done)
            model.done += 1
            checkpoint.step(model.done, 4)
    """,
    "automatic": """
        for n in range(4):
            advance(model, n)
    """,
    "automatic and an exception": """
        try:
            for n in range(9):
                advance(model, n)
                1 / (3 - n)
        except ZeroDivisionError:
            pass
    """,
    "automatic and nested": """
        while model.done < 2:
            for n in range(2):
                advance(model, n)
            model.done += 1
    """,
}


@pytest.mark.parametrize("python", ["3.9", "3.13"])
@pytest.mark.parametrize("shape", LOOPS)
def test_with_saves_and_with_resumes(counted, plain, shape, python):
    body = SCRIPT.format(loop=textwrap.indent(textwrap.dedent(LOOPS[shape]), "    "))
    options = {"server": forking.server(python=python)}
    expected = plain(body, **options).files()["out"].decode().splitlines()
    assert expected.index("freed the first") < expected.index("between")
    if "automatic" in shape:
        options["variables"] = {AUTO_VARIABLE: "1"}
    for stops in ([], [quit_at(2)]):
        job = counted(body, **options).run(stops)
        assert job.files()["out"].decode().splitlines() == expected
        assert (job.saves > 3, job.launches, job.notes) == (True, 1 + len(stops), set())


WITH_TORCH = """
import gc, multiprocessing, weakref, torch, boinctask
from torch.utils.data import DataLoader
gc.disable()

def fold():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters())
    batches = boinctask.Batches(DataLoader(torch.ones(9, 1), num_workers=1))
    for _ in boinctask.steps(3, model=model, optimizer=optimizer, batches=batches):
        work()
        model(next(batches)).sum().backward()
        optimizer.step()
    return weakref.ref(model.weight), weakref.ref(optimizer.state[model.weight]["exp_avg"])

for _ in range(2):
    deliver(*(each() for each in fold()), multiprocessing.active_children())
"""


def test_a_folds_tensors_and_workers_go_when_it_returns(counted):
    job = counted(WITH_TORCH).run([quit_at(2)])
    assert (job.files()["out"], job.launches) == (b"None None []\n" * 2, 2)


FRAMEWORKS = {
    "Lightning": """
        import lightning, boinctask.lightning
        class Model(lightning.LightningModule):
            def training_step(self, batch):
                return self.net(batch).sum()
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        def fold():
            model = Model()
            model.net = torch.nn.Linear(1, 1)
            callbacks = [boinctask.lightning.BoincCallback()]
            trainer = lightning.Trainer(max_epochs=2, callbacks=callbacks)
            trainer.fit(model, torch.utils.data.DataLoader(torch.ones(3, 1)))
            return model
    """,
    "Stable-Baselines3": """
        import stable_baselines3, boinctask.sb3
        def fold():
            agent = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1)
            return agent.learn(128, callback=boinctask.sb3.BoincCallback()).policy
    """,
    "Hugging Face": """
        import transformers, boinctask.huggingface
        class Model(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).sum()}
        def fold():
            model, callbacks = Model(1, 1), [boinctask.huggingface.BoincCallback()]
            options = transformers.TrainingArguments("logs", use_cpu=True, save_strategy="no")
            data = [{"x": torch.ones(1)}] * 9
            transformers.Trainer(model, options, train_dataset=data, callbacks=callbacks).train()
            return model
    """,
}

# The frameworks have cycles of their own, so it takes a collection.
FOLDS = """
for _ in range(2):
    weight = weakref.ref(next(fold().parameters()))
    gc.collect()
    deliver(weight() is None)
"""


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_callback_does_not_hold_on_to_a_trained_model(counted, name):
    job = counted(f"import gc, weakref, torch{textwrap.dedent(FRAMEWORKS[name])}{FOLDS}").run()
    assert (job.files()["out"], job.saves) == (b"True\n" * 2, 2)
