"""Lightning's Trainer, with a schedule, clipping, accumulation and early stopping."""

import os

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from way import arrange_deaths

torch.manual_seed(0)
ids = torch.randint(100, (1280, 2))
labels = torch.randn(100)[ids].sum(1)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.items, self.head = nn.EmbeddingBag(100, 4), nn.Linear(4, 1)

    def training_step(self, batch, _):
        return nn.functional.mse_loss(self.head(self.items(batch[0]))[:, 0], batch[1])

    def validation_step(self, batch, index):
        self.log("validation", self.training_step(batch, index))

    def on_train_epoch_end(self):
        print(f"epoch {self.current_epoch}: {self.trainer.callback_metrics['validation']:.3f}")

    def configure_optimizers(self):
        optimizer = torch.optim.Adagrad(self.parameters(), lr=0.3)
        if "DIE" in os.environ:
            arrange_deaths([optimizer])
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


strategy, batch_size = "auto", int(os.environ.get("BATCH", 16))
if os.environ["WAY"] == "tensorkeep":
    from tensorkeep.torch.lightning import Strategy

    strategy = Strategy()
model = Model()
trainer = lightning.Trainer(
    strategy=strategy,
    accelerator="cpu",
    max_epochs=20,
    gradient_clip_val=1.0,
    accumulate_grad_batches=2,
    enable_progress_bar=False,
    callbacks=lightning.pytorch.callbacks.EarlyStopping("validation", min_delta=0.05, patience=1),
)
trainer.fit(
    model,
    DataLoader(TensorDataset(ids[:1024], labels[:1024]), batch_size),
    DataLoader(TensorDataset(ids[1024:], labels[1024:]), 128),
)
assert 2 < trainer.current_epoch < 20
torch.save(model.state_dict(), "model.pt")
