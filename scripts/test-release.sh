#!/usr/bin/env bash
# Tries the release as a user gets it, outside the checkout: from `cargo install` and from dist/. It tests the last
# commit. `make test-cluster` tries what is published.
set -euo pipefail
cd "$(dirname "$0")/.."

outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

scenarios() {
  cargo test --locked --workspace --test scenarios -- --exact "$@" | tee "$outside/scenarios.log"
  grep -q "ok. $# passed" "$outside/scenarios.log"
}

echo "== A binary from cargo install finds a real leak"
checkout=$PWD
(cd "$outside" && cargo install --quiet --locked --git "file://$checkout" --root installed helmrelease-guard)
RIG_BINARY=$outside/installed/bin/helmrelease-guard scenarios cli::audit_tells_leaks_from_orphans_and_helm_cli_releases

echo "== The files of dist/ alone guard a deletion"
cp -r dist "$outside/dist"
(cd "$outside/dist" && sha256sum --check SHA256SUMS)
chart=$(echo "$outside"/dist/*.tgz)
RIG_BINARY=$outside/dist/helmrelease-guard RIG_MODULE=$outside/dist/annotated-policy.wasm RIG_CHART=$chart scenarios \
  policy::a_suspended_release_is_uninstalled_and_an_orphan_is_kept \
  fence::with_no_policy_a_fenced_suspension_is_still_uninstalled \
  chart::helm_4_installs_upgrades_and_uninstalls_it
echo "The release works."
