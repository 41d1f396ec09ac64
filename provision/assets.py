"""Where the templates, image recipes, examples and inventories are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# The wheel carries them inside the package; a checkout keeps them beside it.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

TEMPLATES = _ROOT / "templates"
IMAGES = _ROOT / "images"
EXAMPLES = _ROOT / "examples"
INVENTORIES = _ROOT / "inventory"
NODE_SOURCE = _PACKAGE / "node"
