#!/usr/bin/env bash
# Tries the release as a user gets it, outside the checkout: from `cargo install`, from dist/,
# and from a registry on loopback. It tests the last commit, and needs the programs below, as root.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in "${KWCTL:?must name kwctl}" buildah podman runc docker-registry \
  "${HELM_CONTROLLER:?}" "${SOURCE_CONTROLLER:?}" "${KUSTOMIZE_CONTROLLER:?}"; do
  command -v "$program" >/dev/null || {
    echo "make test-release needs $program" >&2
    exit 1
  }
done
outside=$(mktemp -d)
trap 'kill "${registry_pid:-}" 2>/dev/null || true; rm -rf "$outside"' EXIT

scenarios() {
  cargo test --locked --workspace --test scenarios -- --include-ignored --exact "$@" | tee "$outside/scenarios.log"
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

echo "== What was published can be pulled and run"
address=127.0.0.1:${REGISTRY_PORT:-15000}
echo "{version: 0.1, http: {addr: '$address'}, storage: {filesystem: {rootdirectory: '$outside/registry'}}}" >"$outside/registry.yml"
docker-registry serve "$outside/registry.yml" >"$outside/registry.log" 2>&1 &
registry_pid=$!
for _ in {1..100}; do
  grep -q 'listening on' "$outside/registry.log" && break
  sleep 0.1
done
grep 'listening on' "$outside/registry.log"
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$outside/images" "$outside/run" >"$outside/storage.conf"
export CONTAINERS_STORAGE_CONF=$outside/storage.conf XDG_CACHE_HOME=$outside/cache
REGISTRY=$address/test PLAIN_HTTP=1 scripts/publish.sh

version=${chart##*-}
version=${version%.tgz}
"$KWCTL" run --sources-path target/sources.yaml --sigstore-trust-config test_data/no-trust-root.json \
  --request-path test_data/suspend.json "registry://$address/test/helmrelease-guard-policy:$version" |
  jq --exit-status '.status.message | contains("without an owner")'
helm show chart --plain-http "oci://$address/test/charts/helmrelease-guard" --version "$version" | grep -x "version: $version"
buildah rmi --all
podman pull --tls-verify=false "$address/test/helmrelease-guard:$version"
RIG_REGISTRY=$address/test scenarios \
  published::the_image_runs_as_the_chart_says \
  published::flux_installs_upgrades_and_removes_the_guard
echo "The release works."
