"""A build on a host, through its SSH connection, and the image's way from there to a peer."""

import pytest

pytestmark = pytest.mark.lab


def test_the_first_host_builds_and_the_second_receives(glmctl, lab):
    first, second = glmctl.describe(2).hosts
    base = glmctl.json("image build")["image"]
    glmctl("image", "sync")
    source = glmctl.path.parent / "code"
    source.mkdir()
    (source / "train.py").write_text("print('训练')\n")

    glmctl.describe(2, image={"base": base, "source": "code", "builder": first.address})
    changes = glmctl.json("image sync")["changes"]
    image = glmctl.json("image build", "--dry-run")["image"]
    assert changes == [
        {"host": first.address, "change": f"build the image {image}"},
        {"host": second.address, "change": f"receive the image {image} from {first.address}"},
    ]
    assert second.run(f"docker run --rm {image} python3 /workspace/train.py") == "训练"
