# shellcheck shell=bash
# Sourced by the scripts beside it: finds LLVM, and installs what is missing.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Toolchains that no system package has.
OFFLINK_TOOLS=${OFFLINK_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/offlink-tools}
# shellcheck disable=SC2034 # The scripts that source this use it.
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml" | head -n 1)
export ROOT TARGET OFFLINK_TOOLS

say() { printf '==> %s\n' "$*" >&2; }
die() { printf '%s: %s\n' "${0##*/}" "$*" >&2; exit 1; }

need_cargo() { command -v cargo >/dev/null || die "this needs cargo on PATH; https://rustup.rs installs it"; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

update_package_lists() {
    [[ -n ${LISTS_UPDATED:-} ]] || as_root apt-get update -qq
    LISTS_UPDATED=1
}

install_packages() {
    local package missing=()
    command -v apt-get >/dev/null || die "this needs Debian or Ubuntu; elsewhere install the equivalents of: $*"
    for package; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    say "installing with apt-get: ${missing[*]}"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# The packages for OpenMP offloading with LLVM $1.
llvm_packages() {
    echo "clang-$1 clang-tools-$1 lld-$1 llvm-$1 libomp-$1-dev"
    if apt-cache show "liboffload-$1-dev" >/dev/null 2>&1; then echo "liboffload-$1-dev"; fi
}

# The newest LLVM that has its OpenMP runtime installed, else the newest that apt offers.
choose_llvm() {
    local major
    for major in 23 22 21 20 19; do is_installed "libomp-$major-dev" && echo "$major" && return; done
    update_package_lists >&2
    for major in 22 23 21 20 19; do apt-cache show "libomp-$major-dev" >/dev/null 2>&1 && echo "$major" && return; done
    die "apt offers no LLVM from 19 to 23; https://apt.llvm.org has them for every Debian and Ubuntu"
}
