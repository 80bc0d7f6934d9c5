#!/usr/bin/env bash
# The one step of action.yml: runs `diff`, and makes its report the job's summary.
set -euo pipefail

if [[ -z $BINARY ]]; then
  cargo install --quiet --locked --path "$GITHUB_ACTION_PATH/sidecar" --root "$RUNNER_TEMP/helmrelease-guard"
  BINARY=$RUNNER_TEMP/helmrelease-guard/bin/helmrelease-guard
fi

flags=(--output=markdown "--fail-on=$FAIL_ON")
case ${ENVIRONMENTS,,} in
  true) flags+=(--environments) ;;
  false) ;;
  *) echo "environments must be true or false" >&2; exit 2 ;;
esac
if [[ -n $DATA_KINDS ]]; then flags+=("--data-kinds=$DATA_KINDS"); fi

# The report stays out of the log, where a runner would read a name as a command of its own.
code=0
"$BINARY" diff "${flags[@]}" -- "$BEFORE" "$AFTER" >>"$GITHUB_STEP_SUMMARY" || code=$?
case $code in
  0) ;;
  1) echo "::error::This may destroy data. The job's summary says what, and how to approve it." ;;
  *) echo "**The check failed, so nothing is known.** The log says why." >>"$GITHUB_STEP_SUMMARY" ;;
esac
exit "$code"
