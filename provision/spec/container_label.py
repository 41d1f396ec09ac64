"""What a host's container is called."""

import hashlib
import re

MAX_LABEL = 63


def container_label(cluster: str, node: str) -> str:
    """A DNS label for a node. One that had to drop more than dots or a colon ends in a digest."""
    name = f"{cluster}-{node}".lower()
    label = re.sub(r"[^a-z0-9]+", "-", name).strip("-")
    if len(label) <= MAX_LABEL and label == re.sub(r"[.:]", "-", name):
        return label
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{label[: MAX_LABEL - len(digest) - 1].rstrip('-')}-{digest}"
