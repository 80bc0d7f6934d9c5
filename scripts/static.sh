#!/usr/bin/env bash
# Builds this machine's static binary into target/static/. Static, so that the image needs nothing else.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo rustc --locked --release --package helmrelease-guard --bin helmrelease-guard -- -C target-feature=+crt-static
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
install -D target/release/helmrelease-guard "target/static/helmrelease-guard-linux-$architecture"
