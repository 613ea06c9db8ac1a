"""A training script as PyTorch/XLA's users write them. Only the imports are Keel's.

python xla_script.py FOLDER [PROCESSES]
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import keel.xla as torch_xla
import keel.xla.core.xla_model as xm
import keel.xla.debug.metrics as met
import keel.xla.distributed.parallel_loader as pl
import keel.xla.distributed.xla_multiprocessing as xmp
import keel.xla.runtime as xr

GLOBAL_BATCH = 16


def main(index, folder):
    torch.manual_seed(0)
    features = torch.randn(128, 10)
    data = TensorDataset(features, features[:, :3].argmax(1))
    sampler = DistributedSampler(data, xr.world_size(), xr.global_ordinal(), shuffle=False)
    device = torch_xla.device()
    loader = pl.MpDeviceLoader(DataLoader(data, GLOBAL_BATCH // xr.world_size(), sampler=sampler), device)

    torch.manual_seed(index)
    model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 3)).to(device)
    xm.broadcast_master_param(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    tracker, losses = xm.RateTracker(), []
    for _ in range(5):
        for x, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            xm.optimizer_step(optimizer)
            tracker.add(len(x))
            xm.add_step_closure(lambda loss: losses.append(loss.item()), (loss,))

    with torch.no_grad(), torch_xla.step():
        right = sum((model(x).argmax(1) == labels).sum() for x, labels in loader)
    accuracy = xm.mesh_reduce("right", right.item(), sum) / len(data)
    assert len(losses) == 5 * len(loader) and tracker.rate() > 0 and not met.executed_fallback_ops()
    xm.master_print(f"accuracy {accuracy}")
    xm.save(model.state_dict(), Path(folder) / "model.pt")
    xm.rendezvous("saved")


if __name__ == "__main__":
    xmp.spawn(main, (sys.argv[1],), nprocs=int(sys.argv[2]) if len(sys.argv) > 2 else None)
