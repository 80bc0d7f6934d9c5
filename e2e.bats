#!/usr/bin/env bats
# Runs the annotated module through `kwctl run`, or through the rig's host when KWCTL is not set.

bats_require_minimum_version 1.5.0

# usage: evaluate FILTER [SETTINGS]. The jq filter turns test_data/suspend.json into the request.
evaluate() {
  local host=(target/debug/rig-host run) request=$BATS_TEST_TMPDIR/request.json settings=${2:-'{}'}
  if [[ -n ${KWCTL:-} ]]; then
    # Otherwise kwctl fetches Sigstore's trust root from the internet.
    host=("$KWCTL" run --sigstore-trust-config test_data/no-trust-root.json)
  fi
  jq "$1" test_data/suspend.json >"$request"
  "${host[@]}" --request-path "$request" --settings-json "$settings" "${RIG_MODULE:-annotated-policy.wasm}"
}

# usage: holds FILTER. The reply's patch is decoded into a map from path to value.
holds() {
  jq --exit-status '.patch |= (. // "W10=" | @base64d | fromjson | map({(.path): .value}) | add) | '"$1" <<<"$reply" || {
    echo "$reply" >&2
    return 1
  }
}

owned='.object.metadata.annotations["helmrelease-guard.io/suspended-by"] = "storage-team"'
deleting='.oldObject = (.object | .metadata.deletionTimestamp = "2030-01-01T00:00:00Z") | .object.metadata.finalizers = []'

@test "a suspension without an owner is denied, with a command" {
  reply=$(evaluate .)
  holds '.allowed == false and .status.code == 403 and (.status.message | contains("kubectl -n apps patch helmrelease db"))'
}

@test "an owned suspension is stamped with the user and the host's clock" {
  reply=$(evaluate "$owned")
  holds '.allowed and .patch["/metadata/annotations/helmrelease-guard.io~1suspended-via"] == "ann"'
  holds '.patch["/metadata/annotations/helmrelease-guard.io~1suspended-at"] | fromdate - now | fabs < 600'
}

@test "autoClaim names the user as the owner, with a warning" {
  reply=$(evaluate . '{"autoClaim": [{"groups": ["sre*"]}]}')
  holds '.patch["/metadata/annotations"]["helmrelease-guard.io/suspended-by"] == "ann" and (.warnings | length) == 1'
}

@test "Flux's finalizer patch on a suspended, deleting release lifts the suspension" {
  reply=$(evaluate "$deleting")
  holds '.allowed and .patch["/spec/suspend"] == false and .patch["/metadata/finalizers/0"] == "finalizers.fluxcd.io"'
  holds '.patch | length == 3'
}

@test "an orphan goes untouched" {
  reply=$(evaluate '.object.metadata.annotations["helmrelease-guard.io/deletion-policy"] = "orphan" | '"$deleting")
  holds '.allowed and .patch == null'
}

@test "deleting an ownerless suspension is denied" {
  reply=$(evaluate '.operation = "DELETE" | .oldObject = .object | .object = null')
  holds '.allowed == false and (.status.message | contains("nobody owns the suspension"))'
}

@test "a malformed request is denied with its cause and without its content" {
  reply=$(evaluate '.object.spec.suspend = .object.spec.values')
  holds '.status.message | contains("object.spec.suspend must be true or false") and (contains("hunter2") | not)'
}

@test "a wrong setting is named" {
  run ! evaluate . '{"requireOwners": true}'
  [[ $output == *"settings.requireOwners is unknown"* ]]
}
