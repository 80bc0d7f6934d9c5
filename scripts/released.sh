#!/usr/bin/env bash
# Builds the last release from its commit into .tools/released, for the upgrade tests. With `dist`, also what
# scripts/publish.sh pushes.
# usage: released.sh [dist]
set -euo pipefail
cd "$(dirname "$0")/.."
commit=0b77e07
folder=$PWD/.tools/released

[[ -f $folder/.commit && $(<"$folder/.commit") == "$commit" && -d $folder/${1:-} ]] && exit
git cat-file -e "$commit" || {
  echo "The upgrade test needs commit $commit, so this clone needs its history: git fetch --unshallow" >&2
  exit 1
}
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"
cd "$source"
export CARGO_TARGET_DIR=$source/target
cargo rustc --quiet --locked --package helmrelease-guard --bin helmrelease-guard -- -C target-feature=+crt-static
rm -rf "$folder"
install -D target/debug/helmrelease-guard "$folder/bin/helmrelease-guard"
cp -r charts/helmrelease-guard "$folder/chart"
if [[ ${1:-} == dist ]]; then
  mkdir dist
  ln -s "${folder%/*}" .tools
  scripts/build-module.sh helmrelease-guard-policy dist/annotated-policy.wasm
  cp target/debug/helmrelease-guard dist/
  cp target/debug/helmrelease-guard "dist/helmrelease-guard-linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"
  helm package charts/helmrelease-guard --destination dist
  cp -r deploy dist "$folder/"
fi
echo "$commit" >"$folder/.commit"
