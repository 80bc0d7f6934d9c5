#!/usr/bin/env bash
# Pushes dist/ under REGISTRY: the module, the image and the chart. PLAIN_HTTP=1 is for a registry without TLS.
# SIGN=1 signs all three and the checksums with cosign. With TAG, it stops unless that names this version.
# DIST names another folder to push.
set -euo pipefail
cd "$(dirname "$0")/.."

missing() {
  echo "make publish needs $1" >&2
  exit 1
}

dist=${DIST:-dist}
[[ -n ${REGISTRY:-} ]] || missing "REGISTRY=HOST/PATH, a registry that you may push to"
kwctl=${KWCTL:-$(command -v kwctl)} || missing "kwctl, on PATH or in KWCTL"
builder=$(command -v buildah || command -v podman || command -v docker) || missing "buildah, podman or docker"
version=$("$dist/helmrelease-guard" --version)
version=${version##* }
[[ ${TAG:-v$version} == "v$version" ]] || missing "the tag v$version, and not $TAG"
module=registry://$REGISTRY/helmrelease-guard-policy:$version
image=$REGISTRY/helmrelease-guard:$version

kwctl_flags=() builder_flags=() helm_flags=()
if [[ -n ${PLAIN_HTTP:-} ]]; then
  echo "insecure_sources: [\"${REGISTRY%%/*}\"]" >target/sources.yaml
  kwctl_flags=(--sources-path target/sources.yaml)
  builder_flags=(--tls-verify=false)
  helm_flags=(--plain-http)
fi

"$kwctl" push "${kwctl_flags[@]}" "$dist/annotated-policy.wasm" "$module"
platforms=$(cd "$dist" && printf '%s\n' helmrelease-guard-linux-* | sed 's|.*-linux-|linux/|' | paste -sd,)
if [[ $builder == */docker ]]; then
  docker buildx build --platform "$platforms" --file Containerfile --tag "$image" --push "$dist"
else
  list=helmrelease-guard-$version-$$
  "$builder" build --platform "$platforms" --file Containerfile --manifest "$list" "$dist"
  "$builder" manifest push --all --rm "${builder_flags[@]}" "$list" "docker://$image"
fi
helm push "${helm_flags[@]}" "$dist/helmrelease-guard-$version.tgz" "oci://$REGISTRY/charts"
if [[ -n ${SIGN:-} ]]; then
  cosign sign --yes "${module#registry://}" "$image" "$REGISTRY/charts/helmrelease-guard:$version"
  cosign sign-blob --yes --bundle "$dist/SHA256SUMS.bundle" "$dist/SHA256SUMS"
fi

echo "Install it with:
  helm install helmrelease-guard oci://$REGISTRY/charts/helmrelease-guard --version $version \\
    --namespace helmrelease-guard --create-namespace --wait \\
    --set policy.module=$module --set sidecar.image=$image"
