# Sourced from the repository's root with an extra's name: makes .venv if need be, installs into it, and activates it.
[ -x .venv/bin/python ] || python3 -m venv .venv
source .venv/bin/activate
stamp=".venv/installed-$1"
if ! cmp -s setup.cfg "$stamp"; then
    echo "Installing numba_act[$1] into .venv ..."
    python -m pip install --quiet --editable ".[$1]"
    cp setup.cfg "$stamp"
fi
