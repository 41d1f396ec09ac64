"""A job that trains like a real one and starts in no time: ranks in lockstep, and checkpoints."""

import os
import socket
import sys
import time
from pathlib import Path

rank, world = int(os.environ["RANK"]), int(os.environ["NNODES"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
saves, earlier = Path(os.environ["GLMCTL_SAVE_DIR"]), os.environ.get("GLMCTL_RESUME_FROM")


def dial():
    for _ in range(300):
        try:
            return socket.create_connection(master)
        except OSError:
            time.sleep(0.1)
    sys.exit("no master")


def barrier(vote=False):
    """Whether any rank has voted yes."""
    for peer in peers:
        peer.sendall(b"y" if vote else b"n")
    heard = [peer.recv(1) for peer in peers]
    if not all(heard):
        raise ConnectionError("Connection closed by peer")
    return vote or b"y" in heard


if rank == 0:
    server = socket.create_server(("", master[1]))
    peers = [server.accept()[0] for _ in range(world - 1)]
else:
    peers = [dial()]

step = total = 0
if earlier:
    tag = Path(earlier, "latest").read_text()
    step, total = map(int, Path(earlier, tag, f"rank{rank}").read_text().split())
last = Path(f"/shared/last-{os.environ['GLMCTL_RUN']}")  # the test says when it has seen enough
is_last = False
while not is_last:
    step += 1
    total += step
    time.sleep(0.05)
    is_last = barrier(rank == 0 and last.exists())
    if rank == 0:
        print(f"step {step} loss {1 / step} total {total} {len(os.environ.get('TOKEN', ''))}")
    if step % 10 == 0:
        (saves / f"global_step{step}").mkdir(exist_ok=True)
        (saves / f"global_step{step}/rank{rank}").write_text(f"{step} {total}")
        barrier()
        if rank == 0:
            (saves / "latest").write_text(f"global_step{step}")
