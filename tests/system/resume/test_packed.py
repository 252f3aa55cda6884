"""The callbacks through the real launcher, in a packed environment with the real libraries."""

from support.scripts import NO_COLLECTOR
from support.tasks import LIBRARIES

SCRIPT = """
import os, signal, sys, torch, safetensors.torch, lightning, stable_baselines3
import boinctask.lightning, boinctask.sb3

def take(step):
    if step in sys.argv:
        os.kill(os.getpid(), signal.SIGTERM)  # it saves, stops and is started again
    print(step, file=open("steps", "a"))

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(8, 1))

    def training_step(self, batch):
        take(f"fit-{self.global_step}")
        return self.net(batch).square().mean()

    def validation_step(self, batch):
        take("validated")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

class Agent(stable_baselines3.PPO):
    def train(self):
        take(f"learn-{self.num_timesteps}")
        super().train()

torch.manual_seed(0)
model, loader = Model(), torch.utils.data.DataLoader(torch.randn(40, 8), 8, shuffle=True)
trainer = lightning.Trainer(max_epochs=3, callbacks=[boinctask.lightning.BoincCallback()])
trainer.fit(model, loader, [1])
agent = Agent("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=1)
agent.learn(256, callback=boinctask.sb3.BoincCallback())
weights = {**model.state_dict(), **agent.policy.state_dict()}
safetensors.torch.save_file({name: each.contiguous() for name, each in weights.items()}, "out")
"""


def test_a_fit_and_then_a_learn(workshop):
    outputs = {"outputs": ["out", "steps"]}
    clean, rough = (
        workshop.task(NO_COLLECTOR + SCRIPT, LIBRARIES, app=outputs, args=stops)
        for stops in ([], ["fit-7", "learn-128"])
    )
    clean.run()
    summary = rough.run()
    assert (summary.exit_code, summary.restarts, summary.checkpoints) == (0, 2, 4), rough.stderr
    assert rough.output("steps") == clean.output("steps")
    assert rough.slot.outputs()["out"].read_bytes() == clean.slot.outputs()["out"].read_bytes()
