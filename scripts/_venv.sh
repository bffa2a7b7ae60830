# Sourced from the repository's root with an extra's name: makes .venv if need be, installs into it, and activates it.
[ -x .venv/bin/python ] || python3 -m venv .venv
source .venv/bin/activate
unset PYTHONDONTWRITEBYTECODE  # only what is imported gets compiled, so that must be kept
stamp=".venv/installed-$1"
if ! cmp -s setup.cfg "$stamp"; then
    echo "Installing numba_act[$1] into .venv ..."
    python -m pip install --quiet --no-compile --editable ".[$1]"
    # setup.cfg cannot ask for timm without torchvision, whose wheels do not load beside a CPU build of PyTorch.
    [ "$1" != dev ] || python -m pip install --quiet --no-compile --no-deps timm
    cp setup.cfg "$stamp"
fi
