#!/usr/bin/env bash
# Usage: tools/with_driver.sh DRIVER [COMMAND...]
# Installs a software driver if it is missing, then runs the command on it.
#
#   vulkan       the system's Mesa, on Vulkan (lavapipe)
#   opengl       the system's Mesa, on OpenGL (llvmpipe)
#   mesa26       Mesa 26 on Vulkan, from conda-forge, kept in .drivers/
#   swiftshader  Chromium's SwiftShader
#   wine         only installs Wine, for on_windows.sh
#   any          whatever adapter there is; the system's Mesa if there is none
#   fastest      a GPU if there is one, else Mesa 26
set -euo pipefail

python=${PYTHON:-python3}
drivers=${GPUACT_DRIVERS:-$(cd "$(dirname "$0")/.." && pwd)/.drivers}

has_adapter() {
    "$python" -c "import gpuact, sys; sys.exit(not any($1 for d in gpuact.devices()))"
}

apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalent of these Debian packages, then try again: $*" >&2
        exit 1
    fi
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" != installed ] || return 0
    if [ "$(id -u)" != 0 ]; then
        echo "A software adapter has to be installed. Run this, then try again:" >&2
        echo "    sudo apt-get update && sudo apt-get install $*" >&2
        exit 1
    fi
    echo "Installing $*" >&2
    apt-get -qq -o Acquire::Retries=3 update >&2
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "$@" >/dev/null
}

find_conda() {
    command -v micromamba || command -v mamba || command -v conda
}

use_vulkan_driver() {
    export VK_ICD_FILENAMES=$1 GPUACT_ADAPTER=vulkan
}

use() {
    case $1 in
    vulkan)
        apt_install libvulkan1 mesa-vulkan-drivers
        use_vulkan_driver /usr/share/vulkan/icd.d/lvp_icd*.json
        ;;
    opengl)
        apt_install libegl1 libegl-mesa0 libgl1-mesa-dri
        export GPUACT_ADAPTER=opengl LIBGL_ALWAYS_SOFTWARE=1
        ;;
    swiftshader)
        apt_install libvulkan1 chromium-common
        use_vulkan_driver /usr/lib/chromium/vk_swiftshader_icd.json
        ;;
    mesa26)
        [[ $(PATH=$PATH:/sbin ldconfig -p) == *libvulkan.so.1* ]] || apt_install libvulkan1
        if [ ! -d "$drivers/mesa26/share/vulkan/icd.d" ]; then
            conda=$(find_conda) || { echo "Mesa 26 needs micromamba or conda." >&2 && exit 1; }
            echo "Installing Mesa 26 in $drivers" >&2
            "$conda" create -qy -p "$drivers/mesa26" -c conda-forge mesa-lavapipe=26 >/dev/null
        fi
        use_vulkan_driver "$drivers"/mesa26/share/vulkan/icd.d/lvp_icd*.json
        ;;
    wine)
        apt_install wine wine64 xvfb xauth binutils
        command -v npm >/dev/null || apt_install npm
        ;;
    any)
        if ! has_adapter True; then
            [ "$(uname)" != Linux ] || apt_install libvulkan1 mesa-vulkan-drivers
            # If there is still none, this says what the system needs.
            "$python" -m gpuact devices
        fi
        ;;
    fastest)
        if [ "$(uname)" != Linux ] || has_adapter "not d.is_software"; then
            use any
        elif find_conda >/dev/null; then
            use mesa26
        else
            echo "No GPU, and no micromamba to install Mesa 26. Using the system's adapter." >&2
            use any
        fi
        ;;
    *)
        sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
        exit 2
        ;;
    esac
}

# Without this, Mesa complains on stderr.
export XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}
use "${1:-}"
shift
[ $# = 0 ] || exec "$@"
