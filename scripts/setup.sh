#!/usr/bin/env bash
# Installs what the project needs into .tools, at pinned versions.
# usage: setup.sh wasm | cluster | checks | node | kubernetes VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools

missing() {
  echo "helmrelease-guard needs $1" >&2
  exit 1
}

# usage: conda_env NAME PACKAGE...
conda_env() {
  local prefix=$tools/$1 client
  shift
  [[ -f $prefix/.pins && $(<"$prefix/.pins") == "$*" ]] && return
  client=$(command -v micromamba || command -v mamba || command -v conda) ||
    missing "a conda client (micromamba, mamba or conda) to install: $*"
  echo "Installing $*" >&2
  rm -rf "$prefix"
  mkdir -p "$tools"
  "$client" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$prefix/.pins"
}

has_target() {
  [[ -d $(rustc --print target-libdir --target "$1") ]]
}

wasm() {
  local target
  conda_env wasm binaryen=121
  for target in wasm32-wasip1 wasm32-unknown-unknown; do
    has_target "$target" || rustup target add "$target" >&2 || {
      # scripts/cargo-wasm.sh then builds the standard library itself.
      conda_env rust rust=1.96.0 rust-src=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
      [[ -f ${WASI_LIBC:-/usr/lib/wasm32-wasi}/libc.a ]] ||
        missing "rustup's target $target, or wasi-libc (set WASI_LIBC to its lib folder)"
      return
    }
  done
}

wasm_test_runner() {
  local version
  version=$(cargo pkgid wasm-bindgen)
  version=${version##*@}
  [[ $("$tools/bin/wasm-bindgen-test-runner" --version 2>/dev/null) == *"$version" ]] && return
  CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --debug --force --root "$tools" \
    --bin wasm-bindgen-test-runner --version "$version" wasm-bindgen-cli
}

# conda-forge's Prometheus comes without it. Debian has it in that package, and Ubuntu in one of its own.
promtool() {
  local link=$tools/checks/bin/promtool found
  [[ -x $link ]] && return
  if ! found=$(type -P promtool); then
    found=$tools/promtool/usr/bin/promtool
    mkdir -p "$tools/promtool"
    (cd "$tools/promtool" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } &&
      dpkg-deb --extract ./*.deb . && rm ./*.deb) || missing "promtool, which comes with Prometheus"
  fi
  ln -sf "$found" "$link"
}

command -v cargo >/dev/null || missing "Rust 1.95 or later: https://rustup.rs"
command -v cc >/dev/null || missing "a C compiler, as Rust does to link"
case ${1:-} in
  wasm) wasm ;;
  cluster) conda_env cluster kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0 ;;
  node) conda_env node cni-plugins=1.3.0 coredns=1.8.4 ;;
  kubernetes) conda_env "kubernetes-${2:?name a version}" "kubernetes-server=$2" ;;
  checks)
    if ! cargo clippy --version >/dev/null || ! cargo fmt --version >/dev/null; then
      rustup component add clippy rustfmt || missing "clippy and rustfmt"
    fi
    conda_env checks actionlint=1.7.12 bats-core=1.13.0 jq=1.8.2 shellcheck=0.11.0 nodejs=22.22.3 prometheus=2.34.0
    conda_env helm3 kubernetes-helm=3.19.0
    wasm_test_runner
    promtool
    ;;
  *) missing "a part to set up: wasm, cluster, checks, node or kubernetes VERSION" ;;
esac
