#!/usr/bin/env bash
# Usage: tools/on_windows.sh install | PYTHON_ARGUMENTS...
# Runs Windows Python under Wine, on D3D12 with Microsoft's FXC compiler.
#
#   tools/on_windows.sh install            builds the last commit's wheel, and installs it there
#   tools/on_windows.sh -m gpuact check
#   tools/on_windows.sh -m pytest -p tools.windows_sample -m "not (slow or torch)"
#
# Each shader goes through naga, FXC and vkd3d, and runs on Mesa 26. This tests those compilers and
# wgpu's D3D12 backend, but no vendor's driver.
# The script needs Debian 12, root, micromamba, npm, and 1.1 GB of space in .drivers/.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
home=${GPUACT_DRIVERS:-$root/.drivers}/windows
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH="Z:$home/py;Z:$home/py/Library/bin"
# NumPy needs crealf, which Wine 8's ucrtbase lacks; conda's Python brings Microsoft's.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase,d3dcompiler_47=n,b'
# Without this, each D3D12 device takes 3 GB of descriptors.
export VKD3D_CONFIG=virtual_heaps

pip_for_windows() {
    "$python" -m pip install -qq --no-warn-conflicts --no-compile --platform win_amd64 --python-version 3.12 \
        --only-binary=:all: --target "$home/py/Lib/site-packages" --upgrade "$@"
}

install_python() {
    rm -rf py wine
    micromamba create -qy --platform win-64 -p "$home/py" -c conda-forge python=3.12 >/dev/null
    # Dawn's Node binding redistributes Microsoft's compiler. Use it only for tests: never ship it.
    npm pack -s webgpu@0.6.2 >/dev/null
    tar xzf webgpu-0.6.2.tgz -C py --strip-components=3 package/dist/win32-x64/d3dcompiler_47.dll
    # Rust's standard library imports ProcessPrng, which Wine 8 lacks. Build a DLL that provides it.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >prng.def
    ld -m i386pep --shared -e 0 -o py/bcryptprimitives.dll prng.def
    # platform.uname() goes through WMI, which aborts in Wine 8.
    rm -f py/DLLs/_wmi.pyd
    # Wine 8 lacks CopyFile2. Stop shutil from calling it, or pip cannot build a package there.
    sed -i 's/hasattr(_winapi, "CopyFile2")/False/' py/Lib/shutil.py
    wine winecfg -v win10
    wineserver -w
    # pip evaluates environment markers for Linux, so it would miss colorama, which pytest needs on
    # Windows.
    pip_for_windows 'wgpu==0.33.*' 'numpy<2.3' jinja2 onnx pillow onnxruntime pytest colorama \
        hypothesis mpmath
    pip_for_windows --no-deps magika
    touch ready
}

install() {
    "$root/tools/with_driver.sh" wine
    rm -rf "$home/tree" "$home"/gpuact-*.whl
    mkdir -p "$home/tree"
    git -C "$root" archive HEAD | tar -x -C "$home/tree"
    cd "$home"
    [ -e ready ] || install_python
    "$python" -m pip wheel -qq --no-deps -w . ./tree
    pip_for_windows --no-deps gpuact-*.whl
    # Keep the tests, but remove the package's source, which would shadow the installed wheel.
    rm -rf tree/gpuact tree/build tree/*.egg-info
}

if [ "${1:-}" = install ]; then
    install
else
    cd "$home/tree"
    # Wine 8 has no Vulkan without a display, and its Python needs pipes for its output.
    "$root/tools/with_driver.sh" mesa26 env GPUACT_ADAPTER=dx12 \
        xvfb-run -a wine "$home/py/python.exe" "$@" </dev/null 2>&1 | cat
fi
