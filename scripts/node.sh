#!/usr/bin/env bash
# Starts a cluster of one node, runs a command beside it, and takes it down. It needs root, cgroup v1, containerd,
# runc, iproute2, nftables and openssl. All of it stays in namespaces and a cgroup of its own, with no way out to any
# network, so NODE_IMAGES names a folder with an archive of each image, the pause image included.
# usage: NODE_IMAGES=FOLDER node.sh COMMAND...
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/.tools/cluster/bin:$root/.tools/node/bin:$PATH:/usr/sbin:/sbin
address=10.99.0.1 services=10.96.0.0/16 pods=10.98.0.0/24 pause=registry.k8s.io/pause:3.10

missing() {
  echo "The node needs $1" >&2
  exit 1
}

# Each line: a mount point, its options, and this process's cgroup there.
hierarchies() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    [[ -z $controllers ]] || echo "$(findmnt -nf -o TARGET -t cgroup -O "$controllers") $controllers $path"
  done </proc/self/cgroup
}

outside() {
  local mount path child
  ((EUID == 0)) || missing "root"
  [[ -d ${NODE_IMAGES:-} ]] || missing "NODE_IMAGES, a folder of image archives"
  [[ -d /sys/fs/cgroup/memory ]] || missing "cgroup v1. On this machine, use kind"
  for program in containerd ctr runc ip nft openssl; do
    command -v "$program" >/dev/null || missing "$program"
  done
  "$root/scripts/setup.sh" cluster
  "$root/scripts/setup.sh" node
  NODE_FOLDER=$(mktemp -d)
  cgroups=()
  trap 'find "${cgroups[@]}" -depth -type d -delete; [[ -n ${RIG_KEEP:-} ]] || rm -rf "$NODE_FOLDER"' EXIT
  hierarchies >"$NODE_FOLDER/hierarchies"
  while read -r mount _ path; do
    child=$mount$path/helmrelease-guard-node-$$
    mkdir "$child"
    cgroups+=("$child")
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -f $child/$file ]] || cat "$child/../$file" >"$child/$file"
    done
  done <"$NODE_FOLDER/hierarchies"
  (
    for child in "${cgroups[@]}"; do echo "$BASHPID" >"$child/cgroup.procs"; done
    NODE_FOLDER=$NODE_FOLDER exec unshare --net --mount --pid --uts --ipc --cgroup --kill-child --mount-proc "$0" "$@"
  )
}

isolate() {
  local mount controllers folder setting file
  hostname node
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r mount controllers _; do
    mkdir "$mount"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$mount"
  done <"$NODE_FOLDER/hierarchies"
  mount -t tmpfs tmpfs /run
  mkdir -p /tmp/hostpath_pv
  for folder in /var/lib /var/log /tmp/hostpath_pv; do
    mkdir -p "$NODE_FOLDER$folder"
    mount --bind "$NODE_FOLDER$folder" "$folder"
  done
  # The kubelet would set these for the whole machine, unless it finds them set.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  ip link set lo up
  ip link add node0 type veth peer name node1
  ip address add "$address/24" dev node0
  ip link set node0 up
  ip link set node1 up
  ip route add "$services" dev node0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

configure() {
  local token
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -keyout tls.key -out tls.crt \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$address,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>openssl.log
  echo "$token,admin,1,system:masters" >tokens.csv
  cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "node",
 "clusters": [{"name": "node", "cluster": {"server": "https://$address:6443", "certificate-authority-data": "$(base64 -w0 tls.crt)"}}],
 "users": [{"name": "node", "user": {"token": "$token"}}],
 "contexts": [{"name": "node", "context": {"cluster": "node", "user": "node"}}]}
END
  mkdir cni
  cat >cni/10-ptp.conflist <<END
{"cniVersion": "0.4.0", "name": "node",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$root/.tools/node/lib/cni", conf_dir = "$PWD/cni"}
registry.mirrors."$address:5000".endpoint = ["http://$address:5000"]
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {webhook: {enabled: false}, anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$address]
clusterDomain: cluster.local
resolvConf: ""
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: $PWD/plugins
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s node\n }\n}\n' "$address" "$PWD/kubeconfig" >Corefile
}

start() {
  "$@" >"$1.log" 2>&1 &
}

await() {
  timeout 180 bash -c 'until "$@" >/dev/null 2>&1; do sleep 0.2; done' await "$@" || {
    tail -n 15 ./*.log >&2
    missing "this to pass: $*"
  }
}

inside() {
  local flag=--kubeconfig=$NODE_FOLDER/kubeconfig image
  isolate
  pushd "$NODE_FOLDER" >/dev/null
  configure
  start containerd --config containerd.toml
  start etcd --data-dir etcd --unsafe-no-fsync
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" --allow-privileged \
    --service-cluster-ip-range="$services" --authorization-mode=RBAC --token-auth-file=tokens.csv \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=node --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key
  await ctr version
  for image in "$NODE_IMAGES"/*.tar; do
    ctr --namespace k8s.io images import "$image" >>ctr.log
  done
  await kubectl "$flag" get --raw /readyz
  start kube-controller-manager "$flag" --leader-elect=false --secure-port=0 --use-service-account-credentials \
    --root-ca-file=tls.crt --service-account-private-key-file=tls.key --enable-hostpath-provisioner \
    --flex-volume-plugin-dir=plugins
  start kube-scheduler "$flag" --leader-elect=false --secure-port=0
  start kubelet "$flag" --config=kubelet.yaml --node-ip="$address"
  # With zeros it leaves the machine's connection tracking and its own OOM score alone.
  start kube-proxy "$flag" --proxy-mode=nftables --cluster-cidr="$pods" --oom-score-adj=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  start coredns -conf Corefile
  kubectl "$flag" create -f - >/dev/null <<END
{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/host-path",
 "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}
END
  await kubectl "$flag" wait node/node --for=condition=Ready --timeout=5s
  popd >/dev/null
  CLUSTER_KUBECONFIG=$NODE_FOLDER/kubeconfig CLUSTER_HOST=$address "$@"
}

if [[ $$ == 1 && -n ${NODE_FOLDER:-} ]]; then inside "$@"; else outside "$@"; fi
