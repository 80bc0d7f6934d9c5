//! Reads Kubernetes manifests that a tenant may have written, under caps. No error quotes one.

mod skim;

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use helmrelease::identity::Key;
use helmrelease::keys;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error};

use self::skim::Shape::{self, List, Map, Scalar};
use self::skim::Skim;

pub const MOST_BYTES: usize = 16 << 20;
const MOST_OBJECTS: usize = 10_000;
const MOST_NODES: usize = 1_000_000;
const DEEPEST: usize = 100;
/// How many nodes aliases may stand for, in all.
const MOST_REPLAYED: usize = 20_000;
/// How many values of one document are kept. A `List` of a few thousand objects fits.
const MOST_KEPT: usize = 60_000;

pub(crate) const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

const NAMED: Shape = Map(&[("name", &Scalar), ("kind", &Scalar)]);
const ANNOTATIONS: Shape =
    Map(&[(RESOURCE_POLICY, &Scalar), (keys::DELETION_POLICY, &Scalar), (keys::REINSTALL, &Scalar)]);
const CONTAINERS: Shape = List(&Map(&[
    ("env", &List(&Map(&[("valueFrom", &Map(&[("secretKeyRef", &NAMED)]))]))),
    ("envFrom", &List(&Map(&[("secretRef", &NAMED)]))),
]));
const VOLUMES: Shape = List(&Map(&[
    ("persistentVolumeClaim", &Map(&[("claimName", &Scalar)])),
    ("secret", &Map(&[("secretName", &Scalar)])),
    ("projected", &Map(&[("sources", &List(&Map(&[("secret", &NAMED)])))])),
]));
const POD: Shape =
    Map(&[("volumes", &VOLUMES), ("containers", &CONTAINERS), ("initContainers", &CONTAINERS)]);
const SPEC: Shape = Map(&[
    // The claims and Secrets that a workload uses.
    ("template", &Map(&[("spec", &POD)])),
    // A StatefulSet's claims.
    ("volumeClaimTemplates", &List(&Map(&[("metadata", &NAMED)]))),
    ("persistentVolumeClaimRetentionPolicy", &Map(&[("whenDeleted", &Scalar)])),
    // A HelmRelease's identity.
    ("suspend", &Scalar),
    ("releaseName", &Scalar),
    ("targetNamespace", &Scalar),
    ("storageNamespace", &Scalar),
    (
        "kubeConfig",
        &Map(&[("secretRef", &Map(&[("name", &Scalar), ("key", &Scalar)])), ("configMapRef", &NAMED)]),
    ),
    ("chart", &Map(&[("spec", &Map(&[("chart", &Scalar), ("sourceRef", &NAMED)]))])),
    ("upgrade", &Map(&[("chartNameChangeStrategy", &Scalar)])),
]);
static OBJECT: Shape = Map(&[
    ("apiVersion", &Scalar),
    ("kind", &Scalar),
    ("metadata", &Map(&[("name", &Scalar), ("namespace", &Scalar), ("annotations", &ANNOTATIONS)])),
    ("spec", &SPEC),
    ("items", &List(&OBJECT)),
]);

/// Which object it is. A cluster-scoped one has no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// With the namespace as it was written.
    pub reference: Reference,
    /// The few other fields that are read, as JSON: a tree for each object would be ten times the size.
    fields: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("it is larger than {} MiB", MOST_BYTES >> 20)]
    TooLarge,
    #[error(
        "it has over {MOST_OBJECTS} objects, {MOST_NODES} nodes or {DEEPEST} levels, or aliases for over {MOST_REPLAYED} nodes"
    )]
    TooComplex,
    #[error("line {0} is not valid YAML")]
    Syntax(u64),
    #[error("its object number {0} lacks an apiVersion, a kind or a name")]
    Incomplete(usize),
}

impl Reference {
    pub(crate) fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(String::from);
        Self { api_version, kind, namespace, name }
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }

    pub(crate) fn is_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    pub(crate) fn is_release(&self) -> bool {
        self.is(keys::GROUP, keys::KIND)
    }

    pub(crate) fn is_kustomization(&self) -> bool {
        self.is("kustomize.toolkit.fluxcd.io", "Kustomization")
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub(crate) fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Of a kind that a CRD brings.
    pub(crate) fn is_custom(&self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }

    /// The same for every API version of one object.
    pub(crate) fn id(&self) -> [&str; 4] {
        [self.group(), &self.kind, &self.namespace, &self.name]
    }

    /// Reads an entry of Flux's inventories: `namespace_name_group_kind`, with each colon of the name as `__`.
    pub(crate) fn from_inventory(id: &str, version: &str) -> Option<Self> {
        let (namespace, rest) = id.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_').filter(|(name, _)| !name.is_empty())?;
        let api_version = format!("{group}/{version}");
        Some(Self::new(api_version.trim_start_matches('/'), kind, namespace, &name.replace("__", ":")))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(out, "{} {}", self.kind, self.name),
            namespace => write!(out, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Object {
    /// The object, less everything that is not read.
    pub(crate) fn fields(&self) -> Value {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }
}

/// A document's objects.
struct Document(Vec<Object>);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut objects = Vec::new();
        flatten(
            Skim { shape: &OBJECT, room: &Cell::new(MOST_KEPT) }.deserialize(deserializer)?,
            &mut objects,
        );
        Ok(Self(objects))
    }
}

fn flatten(mut object: Value, objects: &mut Vec<Object>) {
    let text = |value: &Value| match value {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let kind = text(&object["kind"]);
    if kind.ends_with("List") && object["metadata"]["name"].is_null() {
        let items = object["items"].as_array_mut().map(std::mem::take);
        items.into_iter().flatten().for_each(|item| flatten(item, objects));
    } else if !object.is_null() {
        let metadata = &object["metadata"];
        let reference = Reference {
            api_version: text(&object["apiVersion"]),
            kind,
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
        };
        objects.push(Object { reference, fields: object.to_string().into() });
    }
}

/// What is left of the caps, for texts that count as one: a revision's manifest, hooks and `crds/`.
pub struct Allowance {
    bytes: usize,
    nodes: usize,
    objects: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { bytes: MOST_BYTES, nodes: MOST_NODES, objects: MOST_OBJECTS }
    }
}

/// The objects of YAML or JSON documents, with each `List` opened.
pub fn read(text: &str) -> Result<Vec<Object>, ManifestError> {
    read_within(text, &mut Allowance::default())
}

/// The same, at the cost of `allowance`.
pub fn read_within(text: &str, allowance: &mut Allowance) -> Result<Vec<Object>, ManifestError> {
    allowance.bytes = allowance.bytes.checked_sub(text.len()).ok_or(ManifestError::TooLarge)?;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: 2 * MOST_OBJECTS,
            max_nodes: allowance.nodes,
            max_events: 2 * allowance.nodes,
            max_depth: DEEPEST,
            max_recorded_anchor_events: 5 * MOST_REPLAYED,
            max_recorded_anchor_bytes: 4 << 20,
            max_total_scalar_bytes: 2 * MOST_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_REPLAYED },
        // As Helm and kubectl do.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
        ignore_binary_tag_for_string: true,
        emit_comments: false,
        with_snippet: false,
    };
    let spent = Rc::new(Cell::new(0));
    let meter = spent.clone();
    // The report does not say how much the aliases stood for, so they cost all that they may.
    let options = options
        .with_budget_report(move |report| meter.set(report.nodes + report.aliases.min(1) * MOST_REPLAYED));
    let documents: Vec<Document> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| cause(&error))?;
    let objects: Vec<Object> = documents.into_iter().flat_map(|document| document.0).collect();
    let is_incomplete = |Object { reference, .. }: &Object| {
        [&reference.api_version, &reference.kind, &reference.name].iter().any(|part| part.is_empty())
    };
    allowance.nodes = allowance.nodes.saturating_sub(spent.get());
    allowance.objects =
        allowance.objects.checked_sub(objects.len().max(1)).ok_or(ManifestError::TooComplex)?;
    match objects.iter().position(is_incomplete) {
        Some(index) => Err(ManifestError::Incomplete(index + 1)),
        None => Ok(objects),
    }
}

fn cause(error: &Error) -> ManifestError {
    let said = error.to_string();
    let is_a_cap = matches!(
        error,
        Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. }
    );
    // A cap that is met inside an alias, or in the scanner, comes wrapped in another error.
    if is_a_cap
        || [skim::TOO_MUCH, "limit exceeded", "budget breached"].iter().any(|words| said.contains(words))
    {
        return ManifestError::TooComplex;
    }
    ManifestError::Syntax(error.location().map_or(1, |at| at.line()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\n";

    fn names(text: &str) -> Result<String, ManifestError> {
        Ok(read(text)?.iter().map(|object| object.reference.to_string()).collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let json = r#"{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}"#;
        for text in [
            CLAIM.to_owned(),
            CLAIM.replace('\n', "\r\n"),
            format!("\u{feff}{CLAIM}"),
            format!("---\n# Source: empty.yaml\n---\n\n---\n{CLAIM}---\n"),
            format!("{CLAIM}spec:\n  enum:\n  - =\n  - .inf\n  1: !!binary AP8=\n  replicas: {{a: b}}\n"),
            format!("{CLAIM}  labels: &labels {{a: b}}\n  labels: *labels\nspec: text\n"),
            json.to_owned(),
            format!(
                r#"{{"apiVersion": "v1", "kind": "List", "items": [{{"kind": "List", "items": [{json}]}}]}}"#
            ),
        ] {
            assert_eq!(names(&text).as_deref(), Ok("PersistentVolumeClaim data"), "{text}");
        }
    }

    #[test]
    fn what_is_past_a_cap_or_broken_is_refused_and_not_quoted() {
        let laughs: String =
            (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
        let wide = format!("a: &a [{}]\nb: [{}]\n", "x, ".repeat(1000), "*a, ".repeat(15));
        for (text, error) in [
            (" ".repeat(MOST_BYTES + 1), ManifestError::TooLarge),
            (format!("a0: &a0 hunter2\n{laughs}"), ManifestError::TooComplex),
            (format!("{CLAIM}{wide}---\n").repeat(200), ManifestError::TooComplex),
            (format!("a: {}", "[".repeat(100_000)), ManifestError::TooComplex),
            (format!("a:\n {}x", "- ".repeat(100_000)), ManifestError::TooComplex),
            (format!("kind: List\nitems: [{}]", "{},".repeat(MOST_KEPT)), ManifestError::TooComplex),
            (format!("{CLAIM}  hunter2: [\"\n"), ManifestError::Syntax(5)),
            (format!("{CLAIM}---\nhunter2\n"), ManifestError::Incomplete(2)),
        ] {
            // A main thread's stack, which is what the program has. An unoptimised parser needs more than a test's.
            let (start, reader) = (format!("{text:.80}"), std::thread::Builder::new().stack_size(8 << 20));
            assert_eq!(reader.spawn(move || names(&text)).unwrap().join().unwrap(), Err(error), "{start}");
        }
    }

    #[test]
    fn texts_that_share_an_allowance_count_as_one() {
        let (text, mut allowance) =
            (format!("{CLAIM}a: [{}]", "x,".repeat(600)), Allowance { nodes: 1000, ..Allowance::default() });
        assert!(read_within(&text, &mut allowance).is_ok());
        assert_eq!(read_within(&text, &mut allowance), Err(ManifestError::TooComplex));
    }

    #[test]
    fn keeps_no_data() {
        let secret = format!(
            "{CLAIM}  annotations: {{a: hunter2}}\ndata: {{a: hunter2}}\nspec: {{values: {{a: hunter2}}}}"
        );
        assert!(!format!("{:?}", read(&secret).unwrap()).contains("hunter2"));
    }

    #[test]
    fn reads_fluxs_ids() {
        let read =
            |id: &str| Reference::from_inventory(id, "v1").map(|it| format!("{} {it}", it.api_version));
        assert_eq!(read("apps_db__Service").unwrap(), "v1 Service apps/db");
        assert_eq!(read("_a__b_rbac.io_ClusterRole").unwrap(), "rbac.io/v1 ClusterRole a:b");
        assert_eq!((read("apps___Secret"), read("junk")), (None, None));
    }
}
