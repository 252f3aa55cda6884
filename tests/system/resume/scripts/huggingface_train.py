"""`huggingface_train.py CASE` writes its weights and its log to `out`."""

import random
import sys
from pathlib import Path

import stops
import tokenizers
import torch
import transformers
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainerCallback, TrainingArguments

from boinctask.huggingface import BoincCallback

transformers.set_seed(0)
history = []
rows = [{"input_ids": row} for row in torch.randint(2, 20, (18, 6))]


def masker(seed=None):
    """The library's collator for masked language models, which draws its masks at random."""
    words = tokenizers.models.WordLevel({str(number): number for number in range(20)}, "0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", mask_token="1"
    )
    return transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, seed=seed)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(random.sample(rows, 12))


class Recorder(TrainerCallback):
    """It comes after ours, and starts by resetting itself."""

    def __init__(self):
        self.history = history

    def on_train_begin(self, *_, **__):
        self.calls = 0

    def record(self, args, state, *_, **__):
        self.calls += 1
        self.history.append((self.calls, state.epoch, state.global_step, random.random()))

    on_epoch_begin = on_step_end = on_evaluate = on_epoch_end = record

    def on_step_begin(self, *_, **__):
        stops.here()


def train(data=rows, callbacks=(), collator=None, resume=None, **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 6}
    config = BertConfig(vocab_size=20, num_hidden_layers=1, num_attention_heads=1, **sizes)
    usual = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "learning_rate": 0.01}
    usual |= {"logging_steps": 2, "save_strategy": "no", "report_to": []}
    usual["use_cpu"] = not torch.cuda.is_available()
    trainer = Trainer(
        BertForMaskedLM(config),
        TrainingArguments("run", **usual | options),
        collator or masker(),
        train_dataset=data,
        eval_dataset=rows[:4],
        callbacks=[BoincCallback(), Recorder(), *callbacks],
    )
    history.append(trainer.train(resume).training_loss)
    for entry in trainer.state.log_history:
        is_timing = ("_runtime", "_per_second")
        history.append({key: each for key, each in entry.items() if not key.endswith(is_timing)})
    history.append({name: each.tolist() for name, each in trainer.model.state_dict().items()})
    return trainer


def accumulation():
    evaluation = {"eval_strategy": "steps", "eval_steps": 2, "eval_on_start": True}
    train(gradient_accumulation_steps=2, lr_scheduler_type="cosine", warmup_steps=2, **evaluation)


def early_stopping():
    stop = transformers.EarlyStoppingCallback(2, early_stopping_threshold=99)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "save_total_limit": 1}
    each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "logging_strategy": "epoch"}
    options = {"num_train_epochs": 9, "lr_scheduler_type": "reduce_lr_on_plateau"}
    assert train(rows[:8], [stop], masker(1), **options, **best, **each_epoch).state.epoch == 3


def stream():
    train(Stream(), max_steps=5)


def half_precision():
    """Only for a GPU."""
    train(fp16=True, gradient_accumulation_steps=2, eval_strategy="epoch")


def workers():
    train(rows[:12], dataloader_num_workers=2, ignore_data_skip=True)


def persistent_workers():
    def collate(batch):
        ids = torch.stack([row["input_ids"] for row in batch])
        return {"input_ids": ids, "labels": ids}

    options = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    train(rows[:8], collator=collate, num_train_epochs=3, eval_strategy="epoch", **options)


def two_trainings():
    train(max_steps=2, save_strategy="steps")
    train(max_steps=7, resume="run/checkpoint-2")


globals()[sys.argv[1]]()
Path("out").write_text("\n".join(map(str, history)))
