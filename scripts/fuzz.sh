#!/usr/bin/env bash
# Fuzzes the readers of requests, Helm revisions and manifests with libFuzzer, on stable Rust.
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

mkdir -p "$work/request" "$work/record" "$work/manifest"
request=$(<test_data/suspend.json)
settings='{"autoClaim": [{"groups": ["sre*"], "deletionPolicy": "orphan"}], "ownerAnnotations": ["a/b"]}'
echo "{\"settings\": $settings, \"request\": $request}" >"$work/request/claim"
echo "{\"request\": ${request//\"generation\"/\"deletionTimestamp\": \"x\", \"generation\"}}" >"$work/request/lift"
cp test_data/helm-record.json "$work/record/plain"
gzip <test_data/helm-record.json >"$work/record/gzip"

cp rig/fixtures/operator/crds/widgets.yaml "$work/manifest/crd"
echo 'kind: List
items: [&a {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {volumeClaimTemplates: [{<<: *a}]}}, *a]' \
  >"$work/manifest/list"

for name in request record manifest; do
  "target/$host/debug/fuzz-$name" -seed=1 -max_total_time="$1" -timeout=10 -rss_limit_mb=1024 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="$work/$name-" "$work/$name"
done
