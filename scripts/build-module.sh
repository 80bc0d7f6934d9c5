#!/usr/bin/env bash
# Builds a policy crate and annotates it, with kwctl when KWCTL names it.
# usage: build-module.sh PACKAGE OUTPUT [CARGO-ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
package=$1 output=$2
shift 2

scripts/cargo-wasm.sh wasm32-wasip1 build --profile policy --package "$package" "$@"
module=target/wasm32-wasip1/policy/${package//-/_}.wasm
if [[ -n ${KWCTL:-} ]]; then
  "$KWCTL" annotate --metadata-path policy-metadata.yml --output-path "$output" "$module"
else
  cargo run --quiet --locked --package rig-annotate -- policy-metadata.yml "$module" "$output"
fi
