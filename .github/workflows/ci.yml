name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: 1.95.0
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # The upgrade test builds the last release from its commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - run: .ci/run
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # The gateway of the network that kind's nodes are on.
      CLUSTER_HOST: 172.30.0.1
      CLUSTER_KUBECONFIG: /tmp/kind.kubeconfig
      FLUX_MANIFESTS: /tmp/flux.yaml
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
      - uses: kubewarden/github-actions/kwctl-installer@143b9e4b11ddc47370482267383586e6f1bc7efe # v7.0.1
        with:
          kwctl-version: v1.37.2
      - uses: fluxcd/flux2/action@889be9d6cc8afa8ed639e1e1ba4ab678e3b38d8c # v2.9.4
        with:
          version: 2.9.4
      - name: Prepare the registry and the network
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq docker-registry buildah
          # The suite starts a registry of its own.
          sudo systemctl stop docker-registry
          docker network create kind --subnet 172.30.0.0/16 --gateway "$CLUSTER_HOST"
          flux install --export >"$FLUX_MANIFESTS"
      - uses: helm/kind-action@ef37e7f390d99f746eb8b610417061a60e82a6cc # v1.14.0
        with:
          version: v0.31.0
          cluster_name: guard
          node_image: kindest/node:v1.34.3
          config: .github/kind.yaml
          kubeconfig: ${{ env.CLUSTER_KUBECONFIG }}
      - name: Let the node pull from that registry without TLS
        run: |
          folder=/etc/containerd/certs.d/$CLUSTER_HOST:5000
          echo "[host.\"http://$CLUSTER_HOST:5000\"]" |
            docker exec -i guard-control-plane sh -c "mkdir -p $folder && cat >$folder/hosts.toml"
      - run: FLUX=$(command -v flux) KWCTL=$(command -v kwctl) make test-cluster
