#!/usr/bin/env bash
# Usage: tools/absent_gpu.sh GPU PYTHON [ARGUMENT...]
# Runs Python on one of Mesa's drivers for a GPU that this machine lacks. Shaders go through the
# real compiler, but Mesa's drm-shim takes the kernel driver's place, so nothing executes.
# GPU is `apple`, or an AMD chip such as navi21. It needs Debian on x86-64.
set -euo pipefail

tools=$(cd "$(dirname "$0")" && pwd)
root=${GPUACT_DRIVERS:-$tools/../.drivers}/absent_gpus
if [ ! -d "$root" ]; then
    echo "Unpacking Mesa's GPU drivers in $root" >&2
    "$tools/debian_testing.sh" "$root.partial" libvulkan1 mesa-vulkan-drivers mesa-drm-shim >&2
    mv "$root.partial" "$root"
fi

if [ "$1" = apple ]; then
    shim=asahi driver=asahi
else
    shim=amdgpu driver=radeon
    export AMDGPU_GPU_ID=$1
fi
VK_ICD_FILENAMES=$(ls "$root"/usr/share/vulkan/icd.d/${driver}_icd*.json)
export VK_ICD_FILENAMES GPUACT_ADAPTER=vulkan MESA_SHADER_CACHE_DISABLE=true

# These drivers need the libc that came with them, so Python starts through that libc's loader.
libraries=$root/usr/lib/x86_64-linux-gnu
python=$(command -v "$2")
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    --preload "$libraries/lib${shim}_noop_drm_shim.so" --argv0 "$python" "$python" "${@:3}"
