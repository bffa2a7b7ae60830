#!/usr/bin/env bash
# Runs the base tests on other platforms: those that are named, or all. See docs/platforms.md.
#   scripts/platforms.sh [oldest] [newest] [free-threaded] [aarch64] [windows] [-- pytest's arguments]
# Each is set up once, under $PLATFORMS_DIR. Delete its folder there to set it up afresh.
set -euo pipefail
cd "$(dirname "$0")/.."

ALL=(oldest newest free-threaded aarch64 windows)
PACKAGES=(numba ml_dtypes pytest hypothesis mpmath scipy)
folder=$(realpath -m "${PLATFORMS_DIR:-build/platforms}")

need() {
    command -v "$1" >/dev/null || { echo "$1 is missing; install $2" >&2; exit 1; }
}

conda_python() {
    need micromamba "it from conda-forge"
    micromamba create --yes --quiet --prefix "$home/python" --override-channels --channel conda-forge "$@"
}

native_wheels() {
    "$home/python/bin/python" -m pip install --quiet --only-binary=:all: "${PACKAGES[@]}" "$@"
}

foreign_wheels() {
    python3 -m pip install --quiet --no-warn-conflicts --only-binary=:all: --python-version 3.11 "${PACKAGES[@]}" "$@"
}

set_up_oldest() { conda_python python=3.11 pip; native_wheels "numba==0.62.0" "numpy==2.0.*" "ml_dtypes==0.5.*"; }
set_up_newest() { conda_python python=3.14 python-gil pip; native_wheels; }
set_up_free-threaded() { conda_python python=3.14 python-freethreading pip; native_wheels; }

set_up_aarch64() {
    need qemu-aarch64-static "Debian's qemu-user-static"
    mkdir -p "$home"/apt/{lists,archives}/partial
    touch "$home/apt/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o "Dir::State::Lists=$home/apt/lists" -o "Dir::State::Status=$home/apt/status" -o "Dir::Cache=$home/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$home"/apt/archives/*.deb; do dpkg -x "$package" "$home/root"; done
    foreign_wheels --target "$home/root/usr/lib/python3/dist-packages" --platform=manylinux{_2_28,_2_27,2014}_aarch64
    # The wrapper passes itself as the program's name, so that the processes which tests start are emulated too.
    cat >"$home/python" <<'WRAPPER'
#!/bin/sh
root=$(dirname "$0")/root
PYTHONHOME=$root/usr exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$0" "$root/usr/bin/python3.11" "$@"
WRAPPER
    chmod +x "$home/python"
}

in_wine() {
    WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' wine "$@"
}

set_up_windows() {
    need wine "Debian's wine and wine64"
    conda_python --platform win-64 python=3.11  # 3.12 needs a function that Wine 8 lacks
    foreign_wheels --target "$home/python/Lib/site-packages" --platform win_amd64 colorama
    in_wine winecfg -v win10
}

run_python() {
    case $platform in
        aarch64) "$home/python" "$@" ;;
        windows)  # from drive C, where Linux's /proc is out of sight
            ln -sfn "$PWD" "$home/wine/drive_c/project"
            (cd "$home/wine/drive_c/project" && in_wine "$home/python/python.exe" "$@" </dev/null 2>&1 | cat) ;;
        *) "$home/python/bin/python" "$@" ;;
    esac
}

run_tests() {
    run_python -m pytest -q -m "not gpu" -p no:cacheprovider "$@" || failed+=("$platform")
}

ONE_LAYER="not [omp] and not [tbb]"  # NumPy's arrays use our own threads under any

base_tests() {
    run_tests tests/ops/test_accuracy.py -k "special_values and float32"
    run_tests --cases 2 -k "$ONE_LAYER and not generic_processor" tests/{api,compat,dispatch,graph,ops,runtime} \
        tests/hosts/{stored,test_compiled_callers.py} tests/kernels/test_par_ford.py
}

few_tests() {  # QEMU takes seconds to compile a kernel, and ten to start Python
    local chosen="known_faults or exact_products or prelu_keeps_nan or spoilt_rows or any_view"
    chosen+=" or bits_of_the_array_call or covered_once or flush_to_zero"
    run_tests --cases 8 tests/ops/test_accuracy.py -k special_values
    run_tests --cases 1 -k "$ONE_LAYER and ($chosen)" \
        tests/{dispatch,kernels,ops,runtime} tests/hosts/test_compiled_callers.py
}

platforms=() failed=()
while (($#)) && [[ $1 != -- ]]; do
    [[ " ${ALL[*]} " == *" $1 "* ]] || { echo "There is no platform '$1'; choose from: ${ALL[*]}" >&2; exit 2; }
    platforms+=("$1")
    shift
done
given=("${@:2}")

for platform in "${platforms[@]:-${ALL[@]}}"; do
    home=$folder/$platform
    echo "== $platform"
    if [[ ! -e $home/ready ]]; then
        rm -rf "$home" && mkdir -p "$home"
        "set_up_$platform"
        touch "$home/ready"
    fi
    run_python -c "import sys, numba, numpy; print(sys.version, 'Numba', numba.__version__, 'NumPy', numpy.__version__)"
    if ((${#given[@]})); then
        run_tests "${given[@]}"
    elif [[ $platform == aarch64 ]]; then
        few_tests
    else
        base_tests
    fi
done
((${#failed[@]} == 0)) || { echo "Failed: ${failed[*]}" >&2; exit 1; }
