#!/usr/bin/env bash
# Builds the last release from its commit into .tools/released, for the upgrade test.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=371090b
folder=$PWD/.tools/released

[[ -f $folder/.commit && $(<"$folder/.commit") == "$commit" ]] && exit
git cat-file -e "$commit" || {
  echo "The upgrade test needs commit $commit, so this clone needs its history: git fetch --unshallow" >&2
  exit 1
}
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"
(cd "$source" && CARGO_TARGET_DIR=$source/target cargo build --quiet --locked --package helmrelease-guard)
rm -rf "$folder"
install -D "$source/target/debug/helmrelease-guard" "$folder/bin/helmrelease-guard"
cp -r "$source/charts/helmrelease-guard" "$folder/chart"
echo "$commit" >"$folder/.commit"
