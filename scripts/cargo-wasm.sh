#!/usr/bin/env bash
# Runs cargo for a Wasm target, on conda-forge's toolchain where rustup could not add the target.
# usage: cargo-wasm.sh TARGET SUBCOMMAND [ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1 subcommand=$2
shift 2

flags=(--locked --target "$target")
if [[ -f .tools/rust/.pins ]]; then
  export PATH=$PWD/.tools/rust/bin:$PATH
  if [[ $target == wasm32-wasip1 ]]; then
    export RUSTC_BOOTSTRAP=1
    export CARGO_TARGET_WASM32_WASIP1_RUSTFLAGS="-L ${WASI_LIBC:-/usr/lib/wasm32-wasi} -C link-self-contained=no"
    flags+=("-Zbuild-std=std,panic_abort")
  fi
fi
exec cargo "$subcommand" "${flags[@]}" "$@"
