#!/usr/bin/env bash
# Usage: tools/debian_testing.sh FOLDER PACKAGE...
# Unpacks packages of Debian testing into the folder, with all that they depend on, down to libc.
# It installs nothing, and leaves the system's apt state alone.
set -euo pipefail

command -v apt-get >/dev/null || { echo "This needs Debian's apt-get." >&2 && exit 1; }
root=$1
shift
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
# When run as root, apt downloads as another user, who must be able to enter this folder.
chmod a+rx "$state"
mkdir -p "$root" "$state"/{lists,cache/archives}/partial
# An empty list of installed packages makes apt fetch every dependency.
touch "$state/status"

. /etc/os-release
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $VERSION_CODENAME" 'Component: main' | sed -n 1p)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keyring] $mirror forky main" >"$state/sources.list"

apt=(
    apt-get -qq -o Acquire::Retries=3 -o Debug::NoLocking=1
    -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts=/dev/null
    -o Dir::State::lists="$state/lists" -o Dir::State::status="$state/status"
    -o Dir::Cache="$state/cache"
)
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends "$@"
for package in "$state"/cache/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
