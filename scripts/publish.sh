#!/usr/bin/env bash
# Pushes dist/ under REGISTRY: the module, the image and the chart. PLAIN_HTTP=1 is for a registry without TLS.
set -euo pipefail
cd "$(dirname "$0")/.."

missing() {
  echo "make publish needs $1" >&2
  exit 1
}

[[ -n ${REGISTRY:-} ]] || missing "REGISTRY=HOST/PATH, a registry that you may push to"
kwctl=${KWCTL:-$(command -v kwctl)} || missing "kwctl, on PATH or in KWCTL"
builder=$(command -v buildah || command -v podman || command -v docker) || missing "buildah, podman or docker"
version=$(dist/helmrelease-guard --version)
version=${version##* }
module=registry://$REGISTRY/helmrelease-guard-policy:$version
image=$REGISTRY/helmrelease-guard:$version

kwctl_flags=() builder_flags=() helm_flags=()
if [[ -n ${PLAIN_HTTP:-} ]]; then
  echo "insecure_sources: [\"${REGISTRY%%/*}\"]" >target/sources.yaml
  kwctl_flags=(--sources-path target/sources.yaml)
  [[ $builder == */docker ]] || builder_flags=(--tls-verify=false)
  helm_flags=(--plain-http)
fi

"$kwctl" push "${kwctl_flags[@]}" dist/annotated-policy.wasm "$module"
"$builder" build --file Containerfile --tag "$image" dist
"$builder" push "${builder_flags[@]}" "$image"
helm push "${helm_flags[@]}" "dist/helmrelease-guard-$version.tgz" "oci://$REGISTRY/charts"

echo "Install it with:
  helm install helmrelease-guard oci://$REGISTRY/charts/helmrelease-guard --version $version \\
    --namespace helmrelease-guard --create-namespace \\
    --set policy.module=$module --set sidecar.image=$image"
