# Installs `image.pip` beside the image's own PyTorch.
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_PROGRESS_BAR=off
export PIP_BREAK_SYSTEM_PACKAGES=1
[ ! -d /opt/glm-venv ] || PATH=/opt/glm-venv/bin:$PATH

python3 -m pip --version >/dev/null 2>&1 || add_packages python3-pip
python3 -m pip install -r "$BUILD/wanted.txt"
