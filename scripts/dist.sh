#!/usr/bin/env bash
# Fills dist/ with the annotated module, the static binaries, the packaged chart and their checksums.
# It takes every binary in target/static/, so those of other architectures can be put there first.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf dist
mkdir dist
cp annotated-policy.wasm dist/
install target/release/helmrelease-guard target/static/* dist/
helm package charts/helmrelease-guard --destination dist
cd dist
sha256sum -- annotated-policy.wasm helmrelease-guard* >SHA256SUMS
