#!/usr/bin/env bash
# Fills dist/ with the annotated module, a static binary, the packaged chart and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

# Static, so that the image needs nothing else.
cargo rustc --locked --release --package helmrelease-guard --bin helmrelease-guard -- -C target-feature=+crt-static
rm -rf dist
mkdir dist
cp annotated-policy.wasm target/release/helmrelease-guard dist/
helm package charts/helmrelease-guard --destination dist
cd dist
sha256sum -- annotated-policy.wasm helmrelease-guard helmrelease-guard-*.tgz >SHA256SUMS
