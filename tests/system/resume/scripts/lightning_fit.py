"""`lightning_fit.py CASE [PACKAGE]` writes its weights, and every hook that has run, to `out`."""

import random
import sys
from pathlib import Path

import stops
import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import boinctask

if sys.argv[2:] == ["pytorch_lightning"]:
    sys.modules.pop("lightning", None)  # which the test's server has imported, and we have not
    import pytorch_lightning as L
else:
    import lightning.pytorch as L
from boinctask.lightning import BoincCallback

L.seed_everything(0)
history = []


class Noisy(TensorDataset):
    def __init__(self, size):
        super().__init__(torch.randn(size, 4), torch.randn(size, 1))
        self.noise = 0.1

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + self.noise * torch.randn(4) * random.random(), y


class Stream(IterableDataset):
    """It has no length, and a shuffle buffer that draws on the generator that dropout uses."""

    def __init__(self):
        self.data = Noisy(12)

    def __iter__(self):
        waiting = list(range(12))
        while waiting:
            yield self.data[waiting.pop(torch.randint(min(len(waiting), 6), ()))]


def loader(size=12, **options):
    return DataLoader(Noisy(size), batch_size=4, shuffle=True, **options)


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout())
        self.head = nn.Linear(8, 1)
        self.error = torchmetrics.MeanAbsoluteError()

    def loss(self, batch):
        x, y = batch
        guess = self.head(self.backbone(x))
        return nn.functional.mse_loss(guess, y), guess, y

    def training_step(self, batch):
        stops.here()
        loss, guess, y = self.loss(batch)
        self.error(guess.detach(), y)
        self.log("error", self.error, on_step=True, on_epoch=True)
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val", self.loss(batch)[0])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]


class Recorder(L.Callback):
    """It has no state_dict, and shares its list with the script."""

    def __init__(self):
        self.history, self.calls = history, 0

    def record(self, trainer, hook):
        if not trainer.sanity_checking:
            self.calls += 1
            logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
            rates = [group["lr"] for group in trainer.optimizers[0].param_groups]
            place = trainer.current_epoch, trainer.global_step
            self.history.append((hook, self.calls, place, rates, logged, random.random()))


for name in "train_epoch_start train_batch_end validation_end train_epoch_end train_end".split():
    setattr(Recorder, f"on_{name}", lambda self, trainer, *_, name=name: self.record(trainer, name))


def fit(model, train=None, *, callbacks=(), ckpt_path=None, validation=None, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks = [BoincCallback(), Recorder(), *callbacks]
    options = quiet | {"max_epochs": 3, "enable_model_summary": False} | options
    trainer = L.Trainer(callbacks=callbacks, **options)
    trainer.fit(model, train, validation or loader(8), ckpt_path=ckpt_path)
    history.append({name: each.tolist() for name, each in model.state_dict().items()})
    return trainer


def batches():
    train = boinctask.Batches(loader(20))
    fit(Model(), train, accumulate_grad_batches=2, max_epochs=2, enable_progress_bar=True)


def plateau():
    class Patient(Model):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            slow = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 0, 0.9)
            return [optimizer], [{"scheduler": slow, "monitor": "loss_epoch"}]

    trainer = fit(Patient(), loader(), val_check_interval=2)
    assert trainer.optimizers[0].param_groups[0]["lr"] < 0.1


def hooks():
    class Averaging(Model):
        def on_train_start(self):
            self.average, self.seen = self.head.weight.detach().clone(), 0

        def on_train_epoch_start(self):
            self.trainer.train_dataloader.dataset.noise *= 2

        def on_train_batch_end(self, *_):
            self.seen += 1
            self.average.lerp_(self.head.weight.detach(), 1 / self.seen)
            self.head.weight.data.lerp_(self.average, 0.5)

    schedule = L.callbacks.GradientAccumulationScheduler({1: 2})
    fit(Averaging(), loader(generator=torch.Generator().manual_seed(1)), callbacks=[schedule])


def finetuning():
    class Frozen(Model):
        def configure_optimizers(self):
            return torch.optim.Adam(self.head.parameters(), 0.1)

    thaw = L.callbacks.BackboneFinetuning(1, train_bn=False)
    assert len(fit(Frozen(), loader(), callbacks=[thaw]).optimizers[0].param_groups) == 2


def weight_averaging():
    swa = L.callbacks.StochasticWeightAveraging(0.05, swa_epoch_start=2)
    fit(Model(), loader(8), callbacks=[swa])


def early_stopping():
    stop = L.callbacks.EarlyStopping("val", min_delta=99, patience=2)
    best = L.callbacks.ModelCheckpoint(monitor="val")
    logs = {"logger": L.loggers.CSVLogger("."), "log_every_n_steps": 2}
    options = {"max_epochs": 9, "enable_checkpointing": True, **logs}
    assert fit(Model(), loader(), callbacks=[stop, best], **options).current_epoch == 3
    history.append(best.best_model_path)
    history.append(torch.load(best.best_model_path)["state_dict"])
    history.append(Path("lightning_logs/version_0/metrics.csv").read_text())


def workers():
    steady = DataLoader(TensorDataset(*Noisy(4).tensors), 4, num_workers=1, persistent_workers=True)
    fit(Model(), loader(num_workers=2), validation=steady, max_epochs=2, num_sanity_val_steps=0)


def stream():
    options = {"max_epochs": -1, "max_steps": 7, "check_val_every_n_epoch": None}
    fit(Model(), DataLoader(Stream(), 3), val_check_interval=3, **options)


def on_card():
    """Only for a GPU. Its batches come from the card's generator, which dropout uses too."""

    class Simulated(IterableDataset):
        def __iter__(self):
            walk = torch.zeros(5, device="cuda")
            for _ in range(12):
                walk = walk + torch.randn_like(walk)
                yield walk[:4], walk[4:]

    fit(Model(), DataLoader(Simulated(), 3), max_epochs=2, precision="16-mixed")


def recurrent():
    """On a GPU, cuDNN has generators of its own for this dropout."""

    class Recurrent(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0]

    model = Model()
    model.backbone = Recurrent(4, 8, num_layers=2, dropout=0.5)
    fit(model, loader(), max_epochs=2)


def feedback():
    class Experience(IterableDataset):
        def __init__(self, memory):
            self.memory = memory

        def __iter__(self):
            return iter(random.choices(self.memory, k=8))

    class Learner(Model):
        def on_train_batch_end(self, *_):
            self.memory.append((torch.randn(4), torch.randn(1)))

    model = Learner()
    model.memory = [(torch.randn(4), torch.randn(1)) for _ in range(4)]
    fit(model, DataLoader(Experience(model.memory), 4), max_epochs=4)


def two_optimizers_and_loaders():
    class Manual(Model):
        automatic_optimization = False

        def training_step(self, batch):
            stops.here()
            for optimizer, part in zip(self.optimizers(), batch, strict=True):
                optimizer.zero_grad()
                self.manual_backward(self.loss(part)[0])
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.Adam(each.parameters()) for each in (self.backbone, self.head)]

    fit(Manual(), [loader(24), loader(12)], max_epochs=1)


def reloading():
    class Growing(Model):
        def train_dataloader(self):
            return loader(8 + 4 * self.current_epoch)

    fit(Growing(), reload_dataloaders_every_n_epochs=1)


def two_fits():
    model = Model()
    fit(model, loader(8), max_epochs=1).save_checkpoint("first.ckpt")
    fit(model, loader(8), ckpt_path="first.ckpt")


globals()[sys.argv[1]]()
Path("out").write_text("\n".join(map(str, history)))
