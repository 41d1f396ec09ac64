"""Where the templates, image recipes and example inventories are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# The wheel carries them inside the package; a checkout keeps them beside it.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

TEMPLATES = _ROOT / "templates"
IMAGES = _ROOT / "images"
INVENTORIES = _ROOT / "inventory"
NODE_SOURCE = _PACKAGE / "node"
