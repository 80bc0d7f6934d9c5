//! The fields of an object that are read.

use helmrelease::keys;

use super::RESOURCE_POLICY;
use super::skim::Shape::{self, Digest, Flag, List, Map, Packed, Scalar};

pub const HOOK: &str = "helm.sh/hook";
pub const HOOK_DELETION: &str = "helm.sh/hook-delete-policy";
pub const CHART_LABEL: &str = "helm.sh/chart";
pub const FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
pub const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub const SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";

const NAMED: Shape = Map(&[("name", &Scalar), ("kind", &Scalar)]);
const PLACED: Shape = Map(&[("name", &Scalar), ("kind", &Scalar), ("namespace", &Scalar)]);
const CONTAINERS: Shape = List(&Map(&[
    ("env", &List(&Map(&[("valueFrom", &Map(&[("secretKeyRef", &NAMED)]))]))),
    ("envFrom", &List(&Map(&[("secretRef", &NAMED)]))),
]));
const VOLUMES: Shape = List(&Map(&[
    ("persistentVolumeClaim", &Map(&[("claimName", &Scalar)])),
    ("secret", &Map(&[("secretName", &Scalar)])),
    ("projected", &Map(&[("sources", &List(&Map(&[("secret", &NAMED)])))])),
]));
/// The claims and Secrets that a workload uses.
const POD: Shape = Map(&[(
    "spec",
    &Map(&[("volumes", &VOLUMES), ("containers", &CONTAINERS), ("initContainers", &CONTAINERS)]),
)]);

/// Of an object in one of Helm's revisions.
pub static IN_A_REVISION: Shape = Map(&[
    ("apiVersion", &Scalar),
    ("kind", &Scalar),
    (
        "metadata",
        &Map(&[
            ("name", &Scalar),
            ("namespace", &Scalar),
            ("annotations", &Map(&[(RESOURCE_POLICY, &Scalar)])),
        ]),
    ),
    (
        "spec",
        &Map(&[
            ("template", &POD),
            ("volumeClaimTemplates", &List(&Map(&[("metadata", &NAMED)]))),
            ("persistentVolumeClaimRetentionPolicy", &Map(&[("whenDeleted", &Scalar)])),
        ]),
    ),
    ("items", &List(&Packed(&IN_A_REVISION))),
]);

/// Flux takes some of these as labels and as annotations.
const MARKS: Shape = Map(&[
    (RESOURCE_POLICY, &Scalar),
    (HOOK, &Scalar),
    (HOOK_DELETION, &Scalar),
    (CHART_LABEL, &Scalar),
    (keys::DELETION_POLICY, &Scalar),
    (keys::REINSTALL, &Scalar),
    (keys::MAY_DESTROY, &Scalar),
    (keys::ORIGIN_NAME_LABEL, &Scalar),
    (keys::ORIGIN_NAMESPACE_LABEL, &Scalar),
    ("kustomize.toolkit.fluxcd.io/name", &Scalar),
    ("kustomize.toolkit.fluxcd.io/namespace", &Scalar),
    ("kustomize.toolkit.fluxcd.io/reconcile", &Scalar),
    (FORCE, &Scalar),
    (PRUNE, &Scalar),
    (SSA, &Scalar),
]);
const STORAGE: Shape = Map(&[("requests", &Map(&[("storage", &Scalar)]))]);
const CLAIM_TEMPLATE: Shape =
    Map(&[("metadata", &NAMED), ("spec", &Map(&[("resources", &STORAGE), ("storageClassName", &Scalar)]))]);
const SPEC: Shape = Map(&[
    // A workload's.
    ("template", &POD),
    ("replicas", &Scalar),
    ("volumeClaimTemplates", &List(&CLAIM_TEMPLATE)),
    ("persistentVolumeClaimRetentionPolicy", &Map(&[("whenDeleted", &Scalar), ("whenScaled", &Scalar)])),
    // A claim's and a volume's.
    ("accessModes", &List(&Scalar)),
    ("resources", &STORAGE),
    ("storageClassName", &Scalar),
    ("volumeMode", &Scalar),
    ("volumeName", &Scalar),
    ("dataSource", &NAMED),
    ("dataSourceRef", &NAMED),
    ("claimRef", &PLACED),
    ("persistentVolumeReclaimPolicy", &Scalar),
    // A CRD's.
    ("names", &NAMED),
    // A HelmRelease's.
    ("suspend", &Flag),
    ("releaseName", &Scalar),
    ("targetNamespace", &Scalar),
    ("storageNamespace", &Scalar),
    (
        "kubeConfig",
        &Map(&[("secretRef", &Map(&[("name", &Scalar), ("key", &Scalar)])), ("configMapRef", &NAMED)]),
    ),
    ("chart", &Map(&[("spec", &Map(&[("chart", &Scalar), ("version", &Digest), ("sourceRef", &NAMED)]))])),
    ("chartRef", &PLACED),
    ("upgrade", &Map(&[("chartNameChangeStrategy", &Scalar), ("disableHooks", &Flag)])),
    ("uninstall", &Map(&[("deletionPropagation", &Scalar)])),
    ("values", &Digest),
    // Its source's.
    ("url", &Scalar),
    ("ref", &Digest),
    ("version", &Digest),
    // A Kustomization's.
    ("prune", &Flag),
    ("force", &Flag),
    ("deletionPolicy", &Scalar),
]);

/// Of an object that a renderer printed.
pub static RENDERED: Shape = Map(&[
    ("apiVersion", &Scalar),
    ("kind", &Scalar),
    (
        "metadata",
        &Map(&[
            ("name", &Scalar),
            ("generateName", &Scalar),
            ("namespace", &Scalar),
            ("labels", &MARKS),
            ("annotations", &MARKS),
        ]),
    ),
    ("spec", &SPEC),
    // A StorageClass's.
    ("reclaimPolicy", &Scalar),
    ("items", &List(&Packed(&RENDERED))),
]);
