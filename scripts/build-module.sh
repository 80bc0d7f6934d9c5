#!/usr/bin/env bash
# Builds a policy crate, optimises it and annotates it, with kwctl when KWCTL names it.
# usage: build-module.sh PACKAGE OUTPUT [CARGO-ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
package=$1 output=$2
shift 2

scripts/cargo-wasm.sh wasm32-wasip1 build --profile policy --package "$package" "$@"
built=target/wasm32-wasip1/policy/${package//-/_}.wasm
module=${built%.wasm}.optimised.wasm
# The features are those that rustc uses. Stripping has removed the module's own list.
.tools/wasm/bin/wasm-opt -O3 --enable-bulk-memory --enable-nontrapping-float-to-int --enable-sign-ext "$built" -o "$module"
if [[ -n ${KWCTL:-} ]]; then
  "$KWCTL" annotate --metadata-path policy-metadata.yml --output-path "$output" "$module"
else
  cargo run --quiet --locked --package rig-annotate -- policy-metadata.yml "$module" "$output"
fi
