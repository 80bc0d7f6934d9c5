#!/usr/bin/env bash
# Runs the rule table as Wasm under Node. A runner that finds no tests passes, so zero fails here.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=$PWD/.tools/bin/wasm-bindgen-test-runner
status=0
output=$(scripts/cargo-wasm.sh wasm32-unknown-unknown test --package helmrelease-guard-policy --test rule_table) || status=$?
echo "$output"
((status == 0)) || exit "$status"
grep -Eq 'test result: ok\. [1-9][0-9]* passed' <<<"$output" || {
  echo "no test ran as Wasm" >&2
  exit 1
}
