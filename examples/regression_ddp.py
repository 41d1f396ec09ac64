"""Fits a line with PyTorch's DistributedDataParallel."""

import os

import torch
import torch.distributed as dist

device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
dist.init_process_group("gloo" if device == "cpu" else "nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1, 51):
    x = torch.randn(32, 4, device=device)
    loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.4f} on {dist.get_world_size()} ranks")
if dist.get_rank() == 0:
    torch.save(model.module.state_dict(), "line.pt")
dist.destroy_process_group()
