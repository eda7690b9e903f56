# shellcheck shell=bash
# Sourced by the scripts beside it: finds LLVM, and installs what is missing.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Toolchains that no system package has.
OFFLINK_TOOLS=${OFFLINK_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/offlink-test-tools}
export ROOT TARGET OFFLINK_TOOLS

# shellcheck disable=SC2034 # The scripts that source this use it.
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml" | head -n 1)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

has_command() {
    command -v "$1" >/dev/null
}

# need COMMAND ADVICE: ends the script unless COMMAND is there.
need() {
    local command=$1
    local advice=$2

    if ! has_command "$command"; then
        die "this needs $command; $advice"
    fi
}

need_cargo() {
    need cargo "https://rustup.rs installs it"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        need sudo "or run this as root, so that it can install packages"
        sudo "$@"
    fi
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

apt_offers() {
    apt-cache show "$1" >/dev/null 2>&1
}

update_package_lists() {
    if [[ -z ${LISTS_UPDATED:-} ]]; then
        as_root apt-get update -qq
    fi
    LISTS_UPDATED=1
}

# install_packages PACKAGE...: installs those that are missing.
install_packages() {
    if ! has_command apt-get; then
        die "this needs Debian or Ubuntu; elsewhere install the equivalents of: $*"
    fi

    local package
    local missing=()
    for package in "$@"; do
        if ! is_installed "$package"; then
            missing+=("$package")
        fi
    done
    if ((${#missing[@]} == 0)); then
        return
    fi

    say "installing with apt-get: ${missing[*]}"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# llvm_packages MAJOR: prints the packages for OpenMP offloading with that LLVM, one a line.
llvm_packages() {
    local major=$1

    printf '%s\n' "clang-$major" "clang-tools-$major" "lld-$major" "llvm-$major" "libomp-$major-dev"
    if apt_offers "liboffload-$major-dev"; then
        echo "liboffload-$major-dev"
    fi
}

# Prints the newest LLVM that has its OpenMP runtime installed, else one that apt offers.
choose_llvm() {
    local major
    for major in 23 22 21 20 19; do
        if is_installed "libomp-$major-dev"; then
            echo "$major"
            return
        fi
    done

    # LLVM 22 comes first because most of the tests use it.
    update_package_lists >&2
    for major in 22 23 21 20 19; do
        if apt_offers "libomp-$major-dev"; then
            echo "$major"
            return
        fi
    done

    die "apt offers no LLVM from 19 to 23; https://apt.llvm.org has them for every Debian and Ubuntu"
}
