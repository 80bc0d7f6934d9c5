name: helmrelease-guard
description: Fails a pull request that would destroy data which nobody has approved. It needs no cluster.
inputs:
  before:
    description: What the renderer printed for the base branch, as a file or a folder
    required: true
  after:
    description: The same for the pull request
    required: true
  environments:
    description: If true, both are folders, and each file or folder in them is a cluster of its own
    default: "false"
  fail-on:
    description: unapproved, or unknown to fail also on what could not be checked
    default: unapproved
  data-kinds:
    description: The kinds whose objects are data, as Kind.group, comma-separated. This replaces the built-in list
    default: ""
  binary:
    description: A helmrelease-guard to run. By default the action builds the one of its own commit
    default: ""
runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh"'
      env:
        BEFORE: ${{ inputs.before }}
        AFTER: ${{ inputs.after }}
        ENVIRONMENTS: ${{ inputs.environments }}
        FAIL_ON: ${{ inputs.fail-on }}
        DATA_KINDS: ${{ inputs.data-kinds }}
        BINARY: ${{ inputs.binary }}
