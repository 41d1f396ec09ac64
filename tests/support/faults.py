"""Real faults for lab hosts."""

from contextlib import contextmanager


@contextmanager
def while_(host, breaking, mending):
    host.run(breaking)
    try:
        yield
    finally:
        host.run(mending)


def throttled(host, gbps):
    shaper = f"tbf rate {gbps * 1e6:.0f}kbit burst 256kb latency 20ms"
    return while_(host, f"tc qdisc add dev eth0 root {shaper}", "tc qdisc del dev eth0 root")


def blamed(result):
    return [(finding["cause"], finding["host"]) for finding in result["findings"]]
