# Copy this to .github/workflows/ in the repository that Flux applies. docs/pull-requests.md explains it.
name: Data
on: pull_request
permissions:
  contents: read
jobs:
  diff:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: after
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: before
          persist-credentials: false
      - run: GOBIN=$RUNNER_TEMP GOTOOLCHAIN=auto go install github.com/home-operations/flate/cmd/flate@v0.6.5
      - name: Render each cluster, on both sides
        run: |
          for side in before after; do
            mkdir -p "rendered/$side"
            for cluster in "$side"/clusters/*/; do
              "$RUNNER_TEMP/flate" build all --skip-crds=false --skip-secrets=false --path "$cluster" \
                >"rendered/$side/$(basename "$cluster").yaml"
            done
          done
      # Name the account that has your copy of helmrelease-guard.
      - uses: OWNER/helmrelease-guard@v0.3.0
        with:
          before: rendered/before
          after: rendered/after
          environments: true
