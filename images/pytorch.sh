# Installs the trainer's requirements. A base's own PyTorch and DeepSpeed are kept: they are
# built for its accelerator.
VENV=/opt/glm-venv
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_PROGRESS_BAR=off

# Looks without importing, which may need a card.
has_module() { python3 -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }

if has_module torch; then
    has_module pip || add_packages python3-pip
    export PIP_BREAK_SYSTEM_PACKAGES=1
else
    has_module ensurepip || [ "$MANAGER" != apt-get ] || add_packages python3-venv
    python3 -m venv "$VENV"
    PATH=$VENV/bin:$PATH
fi

{
    grep -vE '^(torch|deepspeed)\b' "$BUILD/requirements.txt" || true
    has_module torch || grep -E '^torch\b' "$BUILD/requirements.txt"
} >"$BUILD/first.txt"
python3 -m pip install setuptools wheel -r "$BUILD/first.txt"

if ! has_module deepspeed; then
    grep -E '^deepspeed\b' "$BUILD/requirements.txt" >"$BUILD/second.txt"
    # Its setup.py imports torch, and would look for a card and a compiler.
    DS_ACCELERATOR=cpu DS_BUILD_OPS=0 python3 -m pip install --no-build-isolation -r "$BUILD/second.txt"
fi

scripts=$(python3 -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
has python || ln -s "$(command -v python3)" /usr/local/bin/python
for program in deepspeed torchrun; do
    has $program || [ ! -x "$scripts/$program" ] || ln -s "$scripts/$program" /usr/local/bin/
done
