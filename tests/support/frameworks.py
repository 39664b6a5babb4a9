"""Training runs that record their batches, and can be killed at a step and resumed from disk."""

import contextlib
import os

import torch
from torch.utils.data import DataLoader

import shardmill as sm
from tests.support.training import ids

# With two ranks as with one, an epoch ends in a short batch.
ROWS, EPOCHS = 46, 3


class KilledError(Exception):
    pass


def ranks():
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def new_loader(folder, **options):
    return sm.read(folder / "data").select("id").loader(batch_size=4, drop_last=False, **options)


def unbroken(loader, steps=None):
    """This rank's batches, from a loop written by hand."""
    batches = []
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        batches += ids(loader)[:steps]
    return batches


def stateful(loader, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(loader, batch_size=None, **options)


def plain(loader, **options):
    return DataLoader(loader, batch_size=None, **options)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        yield from self.inner

    def __len__(self):
        return len(self.inner)


FORMS = {
    "wrapped": lambda loader: plain(Wrapped(loader)),
    "bare": lambda loader: loader,
    "DataLoader": plain,
    "workers": lambda loader: plain(loader, num_workers=2),
    "persistent workers": lambda loader: plain(loader, num_workers=2, persistent_workers=True),
    "stateful": stateful,
    "stateful workers": lambda loader: stateful(loader, num_workers=2),
}


def lightning_fit(batches, folder, kill=None, resume=False, val=None, **options):
    """It is killed after the checkpoint of step `kill`."""
    import lightning.pytorch as pl

    seen = []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def on_train_batch_start(self, batch, _):
            if self.global_step == kill:
                raise KilledError

        def training_step(self, batch):
            seen.append(batch["id"].tolist())
            return self.weight.sum()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    when = options.pop("saving", {"every_n_train_steps": kill or 10**6})
    keep = pl.callbacks.ModelCheckpoint(folder, "saved", enable_version_counter=False, **when)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": EPOCHS, "devices": ranks()[1], **quiet, **options}
    trainer = pl.Trainer(accelerator="cpu", callbacks=[keep], **options)
    with contextlib.suppress(KilledError):
        trainer.fit(Model(), batches, val, ckpt_path=folder / "saved.ckpt" if resume else None)
    if "max_steps" in options:
        trainer.save_checkpoint(folder / "saved.ckpt")
    trainer.strategy.barrier()
    return seen


def trainer_train(folder, batches=None, kill=None, resume=False, dataset=None, **options):
    """With `batches`, they are what `get_train_dataloader` returns."""
    import transformers

    seen = []

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def forward(self, id):
            if len(seen) == kill:
                raise KilledError
            seen.append(id.tolist())
            return {"loss": self.weight.sum()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return super().get_train_dataloader() if batches is None else batches

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        # It cannot load an optimiser that has a state on several CPU processes.
        optim="sgd",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        save_steps=kill or 10**6,
        save_strategy="steps" if kill else "no",
        report_to="none",
        disable_tqdm=True,
        ddp_backend="gloo" if ranks()[1] > 1 else None,
        **options,
    )
    trainer = Trainer(Model(), arguments, train_dataset=dataset)
    with contextlib.suppress(KilledError):
        trainer.train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{resume}"))
    trainer.accelerator.wait_for_everyone()
    return seen
