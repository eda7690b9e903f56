# shellcheck shell=bash
# Sourced before every test, with the test's own directory.

rm -rf "$1" && mkdir -p "$1/tmp" && cd "$1" || exit
export TMPDIR=$1/tmp XDG_CACHE_HOME=$1/xdg
ulimit -c 0

export CPU=(-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu "-L$LLVM/lib" "-Wl,-rpath,$LLVM/lib" -Qunused-arguments)
export HIP=(--offload-new-driver -fgpu-rdc -nogpuinc -nogpulib -no-hip-rt -Qunused-arguments "-I$FIXTURES/hip")
export RUNTIME=("-L$LLVM/lib" "-Wl,-rpath,$LLVM/lib" -lomptarget -lomp)
export ROCM=("-I$TOOLS/rocm/include" "-L$TOOLS/rocm/lib" "-Wl,-rpath,$TOOLS/rocm/lib")

# Compilers that link through offlink.
cc() { "${CLANG:-clang}" -B "$SHIM" -fPIC "$@"; }
omp() { cc "${CPU[@]}" "$@"; }
hip() { cc "${HIP[@]}" "$@"; }
hip_library() { hip --hip-link -shared "$@"; }
# OpenMP for AMD GPUs. Debian has no device runtime for them, so this is for structure only.
amd() { cc -fopenmp -nogpulib -Qunused-arguments -Xoffload-linker --unresolved-symbols=ignore-all "-L$LLVM/lib" "$@"; }
cuda() {
    cc --driver-mode=g++ "--cuda-path=$TOOLS/cuda" --offload-new-driver -fgpu-rdc -Wno-unknown-cuda-version \
        -Qunused-arguments "-L$TOOLS/cuda/lib64" "$@"
}
wrapper() { "$SHIM/clang-linker-wrapper" "$@"; }
upstream() { "$LLVM/bin/clang-linker-wrapper" "$@"; }

# kernel NAME VALUE [FLAG...]: NAME.o, whose NAME() gives VALUE only if it ran on a device.
kernel() { omp -c "$FIXTURES/openmp/kernel.c" "-DNAME=$1" "-DVALUE=$2" -o "$1.o" "${@:3}"; }
# program EXPRESSION [FLAG...]: main.o, plain host code that prints EXPRESSION.
program() { cc -c "$FIXTURES/openmp/main.c" "-DEXPRESSION=$1" -o main.o "${@:2}"; }
# basics: main.o and k.o, which make a program that prints 42.
basics() { program 'k()' && kernel k 42; }
# hip_kernel NAME ARCHS [FLAG...]: NAME.o, with the kernel NAME.
hip_kernel() { hip -c "$FIXTURES/hip/kernel.hip" "-DNAME=$1" "--offload-arch=$2" "-cuid=$1" -o "$1.o" "${@:3}"; }
# hip_function NAME ARCHS [FLAG...]: NAME.o, with only the device function NAME.
hip_function() { hip_kernel "$@" -DFUNCTION_ONLY; }
# recorder [FLAG...]: recorder.o, which stands in for every runtime and prints each call.
recorder() { clang -c -fPIC "$FIXTURES/runtime/recorder.c" "$@"; }
# embed OBJECT BINARY: a host object that holds an offload binary and nothing else.
embed() { clang -c -xc /dev/null -Xclang "-fembed-offload-object=$2" -o "$1"; }

# prints TEXT [COMMAND...]: the command, ./app by default, succeeds and prints exactly TEXT.
prints() {
    local expected=$1 actual
    shift
    actual=$("${@:-./app}") && diff <(echo "$expected") <(echo "$actual")
}
# silently COMMAND...: it succeeds and prints nothing.
silently() {
    local output status=0
    output=$({ set +x; } 2>/dev/null && "$@" 2>&1) || status=$?
    echo "$output" >&2
    [[ $status == 0 && -z $output ]]
}
# says COMMAND...: it succeeds; all that it prints goes to standard output.
says() { exits 0 "$@"; }
# exits STATUS COMMAND...: it ends with STATUS; all that it prints goes to standard output.
exits() {
    local status=0
    ({ set +x; } 2>/dev/null && "${@:2}" 2>&1) || status=$?
    [[ $status == "$1" ]] || { echo "the status was $status, not $1" >&2 && false; }
}
# builds TEXT ARGUMENT...: links ./app for the CPU device in silence, and it prints TEXT.
builds() { rm -f app && silently omp -o app "${@:2}" && prints "$1"; }
no_leftovers() { prints '' find "$TMPDIR" -mindepth 1; }
# each WORD... -- COMMAND: runs the shell text COMMAND with $it set to each word.
each() {
    local it
    for it in "${@:1:$#-2}"; do eval "${!#}" || { echo "failed for $it" >&2 && return 1; }; done
}
# eventually COMMAND...: it succeeds within twenty seconds.
eventually() {
    for _ in {1..200}; do "$@" && return; sleep 0.1; done
    false
}
is_gone() { ! grep -qs '^State:.[RSD]' "/proc/$1/status"; }

# wrapper_line COMPILER ARGUMENT...: what the driver would pass the wrapper, as a response file.
wrapper_line() { "$@" -### 2>&1 | grep clang-linker-wrapper | sed -n '$s/^ *"[^"]*" //p'; }
# started COMMAND...: the name of each program that COMMAND starts.
started() {
    strace -f -qq -z -e trace=execve -o started.log "$@" >&2 && sed -En '2,$s|.*execve\("([^"]*/)?([^"]*)".*|\2|p' started.log
}
# script FILE TEXT: an executable shell script.
script() { mkdir -p "$(dirname "$1")" && printf '#!/bin/bash\n%s\n' "$2" >"$1" && chmod +x "$1"; }
# fake_lld TEXT: the directory fake/, an LLVM whose ld.lld runs TEXT and then the real one.
fake_lld() { script fake/ld.lld "$1"$'\n'"exec $LLVM/bin/ld.lld \"\$@\""; }

# These read fat binaries with LLVM's tools, not with ours. The first writes fat.bin.
fat_binary() { llvm-objcopy --dump-section .hip_fatbin=fat.bin "$1" copy.tmp; }
bundle_ids() { clang-offload-bundler -type=o -list "-input=$1" | sed -n 's/^hip[^ ]*--//p' | sort | xargs; }
unbundle() {
    local id
    id=$(clang-offload-bundler -type=o -list "-input=$1" | grep -e "--$2\$") &&
        clang-offload-bundler -type=o -unbundle "-input=$1" "-targets=$id" "-output=$3"
}
# archs_of FILE, kernels_of FILE ARCH: one sorted line, for a linked HIP file.
archs_of() { fat_binary "$1" && bundle_ids fat.bin; }
kernels_of() {
    fat_binary "$1" && unbundle fat.bin "$2" code.bin && llvm-nm -jD code.bin | sed -n 's/\.kd$//p' | sort | xargs
}
# comgr MODE FILE [ARCH]: asks AMD's own reader.
comgr() {
    [[ -x comgr ]] || clang "$FIXTURES/consumers/comgr.c" "${ROCM[@]}" -lamd_comgr -o comgr
    ./comgr "$@"
}
# pocl MODULE: runs the module's kernel on the CPU with a variable that holds 1, and prints it.
pocl() {
    [[ -x pocl ]] || clang "$FIXTURES/consumers/opencl.c" "-I$TOOLS/pocl/include" "-L$TOOLS/pocl/lib" "-Wl,-rpath,$TOOLS/pocl/lib" -lOpenCL -o pocl
    OCL_ICD_VENDORS=$TOOLS/pocl/etc/OpenCL/vendors POCL_CACHE_DIR=$PWD/pocl-cache ./pocl "$1"
}

# stall FILE: a tool that starts a child, writes both process IDs to `pids` and waits.
stall() { script "$1" "sleep 60 & echo \$\$ \$! >$PWD/pids.tmp && mv $PWD/pids.tmp $PWD/pids; wait"; }
# interrupt SIGNAL COMMAND...: signals COMMAND once a stalled tool runs. It must die of that
# signal, say so, and leave neither processes nor temporary files.
interrupt() {
    local status=0 pid
    rm -f pids
    env --default-signal "${@:2}" 2>interrupted &
    eventually test -e pids && kill "-$1" $! || return
    wait $! || status=$?
    for pid in $(<pids); do is_gone "$pid" || return; done
    [[ $status == $((128 + $(kill -l "$1"))) ]] && prints "offlink: error: stopped by SIG$1" cat interrupted && no_leftovers
}
# mounted OPTIONS DIRECTORY COMMAND...: runs COMMAND with a tmpfs of its own at DIRECTORY.
mounted() {
    # shellcheck disable=SC2016
    mkdir -p "$2" && unshare -rm bash -c 'mount -t tmpfs -o "$1" none "$2" && "${@:3}"' - "$@"
}
# capped COMMAND...: with 512 MiB of heap and 20 seconds of CPU time.
capped() { (ulimit -d 524288 -t 20 && "$@"); }
# own_memory COMMAND...: the most anonymous memory, in MiB, seen in the process while it ran.
own_memory() {
    local most=0 kilobytes
    { set +x; } 2>/dev/null
    "$@" >&2 &
    while kilobytes=$(awk '/^RssAnon/ { print $2 }' "/proc/$!/status" 2>/dev/null) && [[ -n $kilobytes ]]; do
        ((kilobytes > most)) && most=$kilobytes
        sleep 0.02
    done
    wait $! && echo $((most >> 10))
}
# cache_use ARGUMENT...: links with the cache in ./cache, and prints "hit" or "miss" per target.
cache_use() { OFFLINK_CACHE_DIR=${CACHE:-cache} offlink --wrapper-explain=json "$@" | jq -r '[.targets[].cache] | join(" ")'; }
# overlap COMMAND...: the most device links that ran at once, with fake/ as their LLVM.
overlap() {
    fake_lld "echo 1 >>$PWD/events; sleep 0.5; echo -1 >>$PWD/events" && rm -f events &&
        OFFLINK_LLVM_BIN=$PWD/fake "$@" >&2 && awk '{ now += $1; if (now > most) most = now } END { print most }' events
}
# documented PAGE HEADING: the code blocks of one section of the manual.
documented() {
    awk -v heading="$2" -v kind="${3:-sh}" '/^```/ { fenced = !fenced; wanted = ($0 == "```" kind); next }
        !fenced && /^#/ { inside = (substr($0, index($0, " ") + 1) == heading) }
        inside && fenced && wanted { print; found = 1 } END { exit !found }' "$ROOT/$1"
}
# follow PAGE HEADING: runs the commands of one section of the manual.
follow() { local commands && commands=$(documented "$@") && bash -euxo pipefail -c "$commands"; }
# example: the sources and the Makefile that the manual works with.
example() { cp "$FIXTURES"/example/*.c . && documented docs/recipes.md Make make | grep -v shim >Makefile; }
computes() { prints 'the kernel computed 10.5 21 31.5 42' "${@:-./app}"; }
# installed: installs offlink in ./prefix, and puts it first on PATH.
installed() { "$ROOT/build-support/install" "PREBUILT=$BUILD" PREFIX=prefix && PATH=$PWD/prefix/bin:$PATH; }
is_ours() { llvm-readelf -p .comment "$1" | grep 'Offload linker: offlink'; }
