#!/usr/bin/env bash
# Fuzzes the request reader and the Helm record decoder with libFuzzer, on stable Rust.
# usage: fuzz.sh SECONDS
set -euo pipefail
cd "$(dirname "$0")/.."
host=$(rustc --print host-tuple)
work=target/fuzz

flags="--cfg fuzzing -C passes=sancov-module -C codegen-units=1"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  flags+=" -C llvm-args=-sanitizer-coverage-$option"
done
# With --target, build scripts are not instrumented.
RUSTFLAGS=$flags cargo build --locked --target "$host" --package rig-fuzz --features targets,libfuzzer-sys/link_libfuzzer

mkdir -p "$work/request" "$work/record"
request=$(<test_data/suspend.json)
settings='{"autoClaim": [{"groups": ["sre*"], "deletionPolicy": "orphan"}], "ownerAnnotations": ["a/b"]}'
echo "{\"settings\": $settings, \"request\": $request}" >"$work/request/claim"
echo "{\"request\": ${request//\"generation\"/\"deletionTimestamp\": \"x\", \"generation\"}}" >"$work/request/lift"
cp test_data/helm-record.json "$work/record/plain"
gzip <test_data/helm-record.json >"$work/record/gzip"

for name in request record; do
  "target/$host/debug/fuzz-$name" -seed=1 -max_total_time="$1" -timeout=10 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="$work/$name-" "$work/$name"
done
