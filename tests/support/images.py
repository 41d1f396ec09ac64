"""Images made of given bytes, with no engine."""

import hashlib
import io
import json
import platform
import tarfile

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def tarred(files, packing=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{packing}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def saved_image(path, name, contents, packing=""):
    """In the format of `docker save` before Docker 25, with one file in each layer."""
    layers = {f"{n}/layer.tar": tarred({f"file{n}": data}) for n, data in enumerate(contents)}
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers.values()]
    config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(layers)}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = layers | {file: json.dumps(value).encode() for file, value in documents.items()}
    path.write_bytes(tarred(files, packing))
    return path


def received_bytes(host):
    return int(host.run("cat /sys/class/net/eth0/statistics/rx_bytes"))


def forget(hosts, name):
    for host in hosts:
        host.run(f"docker rmi -f {name}", check=False)
