# Build with: rpmbuild -ta offlink-VERSION.tar.gz

Name:           offlink
Version:        0.1.0
Release:        1%{?dist}
Summary:        Linker for the GPU code that compilers embed in host objects
# The first is offlink's own. build-support/debian/copyright gives each crate's.
License:        Apache-2.0 WITH LLVM-exception AND Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND MIT AND Unicode-3.0 AND Zlib
Source0:        offlink-%{version}.tar.gz

BuildRequires:  cargo
BuildRequires:  gcc
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  rust >= 1.95
Suggests:       clang
Suggests:       lld

%description
offlink replaces clang-linker-wrapper, for clang 19 to 23. It links the device
code of OpenMP, CUDA, HIP and SYCL programs in parallel, and runs the host
linker. It also shows and shrinks the fat binaries in GPU libraries.

It takes the place of none of clang's files: a build uses it when told to, as
with "offlink run -- make".

%package libs
Summary:        Library that builds HIP fat binaries in memory

%description libs
libofflink links and bundles device code for AMD GPUs at run time. Its C
interface has the shape of NVIDIA's nvFatbin.

%package devel
Summary:        Development files for libofflink
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The header, the pkg-config file, and the CMake package, which can also make a
project link through offlink.

%prep
%autosetup
# A Rust file that starts with #![...] would pass for a script in the package of debug sources.
find vendor -name '*.rs' -exec chmod -x {} +

%build
%set_build_flags
export CARGO_HOME=$PWD/cargo-home CARGO_TARGET_DIR=$PWD/target
cargo build --release --frozen --features=system-zstd %{?_smp_mflags}

%install
%set_build_flags
build-support/install PREBUILT=target/release CARGO_FEATURES=system-zstd DESTDIR=%{buildroot} \
    PREFIX=%{_prefix} LIBDIR=%{_libdir}
rm %{buildroot}%{_datadir}/doc/offlink/LICENSE
# RPM looks for what a library provides only if the file is executable.
chmod +x %{buildroot}%{_libdir}/libofflink.so.0

%files
%license LICENSE build-support/debian/copyright
%doc %{_datadir}/doc/offlink
%{_bindir}/offlink
%{_prefix}/libexec/offlink
%{_mandir}/man1/offlink*.1*
%{_datadir}/bash-completion
%{_datadir}/fish
%{_datadir}/zsh

%files libs
%license LICENSE build-support/debian/copyright
%{_libdir}/libofflink.so.0

%files devel
%{_includedir}/*.h
%{_libdir}/cmake/offlink
%{_libdir}/libofflink.so
%{_libdir}/pkgconfig/offlink.pc

%changelog
* Sat Dec 26 2026 The offlink project - 0.1.0-1
- Package offlink, its C library and the library's development files.
