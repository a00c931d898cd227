#!/usr/bin/env bash
# Installs the system packages that nerfstudio's commands need, or names them where it may not install.
# OpenCV loads GL, and the GLib that ffmpeg brings.
# ns-export loads libusb, OpenMP and GL through open3d and pymeshlab; ns-render calls ffmpeg.
set -euo pipefail

packages=(libusb-1.0-0 libgl1 libegl1 libgomp1 ffmpeg)
if [[ ${1:-} == --with-browser ]] && ! command -v chromium chromium-browser google-chrome >/dev/null; then
    packages+=(chromium)
fi

if ! command -v apt-get >/dev/null; then
    echo "If a command misses a library, install this system's equivalents of: ${packages[*]}"
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo --non-interactive "${as_root[@]}")
if ! { "${as_root[@]}" apt-get update && "${as_root[@]}" apt-get install --yes --no-install-recommends "${missing[@]}"; }; then
    echo "Training works without these, but rendering, exports or tests need: sudo apt-get install ${missing[*]}" >&2
fi
