//! Which Helm release a HelmRelease names.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A namespace and a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

/// A Helm release. Flux uninstalls by this alone, whoever installed it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// `None` for this cluster, and otherwise the kubeconfig with its namespace. Two kubeconfigs
    /// count as two clusters, since nothing here may read them.
    pub cluster: Option<(String, KubeConfigRef)>,
    /// The Helm release's name, and the namespace of its revisions.
    pub storage: Key,
}

/// `spec.kubeConfig`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeConfigRef {
    pub secret_ref: Option<Reference>,
    pub config_map_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
    pub key: String,
}

/// A release's name and namespaces. What is not set is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Names<'a> {
    pub release: &'a str,
    pub target_namespace: &'a str,
    pub storage_namespace: &'a str,
}

/// The fields of a HelmRelease that decide its identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Naming<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub kube_config: Option<&'a KubeConfigRef>,
    pub spec: Names<'a>,
    /// What Flux remembers in the status.
    pub installed: Names<'a>,
    pub chart: Chart<'a>,
}

/// What can be seen of the chart's name. Behind `chartRef`, nothing can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chart<'a> {
    /// `spec.chart.spec.chart`: a name in a HelmRepository, and otherwise a path.
    pub reference: &'a str,
    pub source_kind: &'a str,
    /// `spec.upgrade.chartNameChangeStrategy`
    pub change_strategy: &'a str,
    /// The name that Flux remembers.
    pub installed: &'a str,
}

/// The chart that a path or a URL is named after, leaving out a version, as in `pg/1.2.0` and `pg-1.2.0`.
/// An archive's name says nothing. In a HelmRepository, the last part is the name, whatever it looks like.
pub fn chart_named_by<'a>(path: &'a str, source_kind: &str) -> Option<&'a str> {
    let mut parts = path.trim_end_matches('/').rsplit('/');
    if source_kind == "HelmRepository" {
        return parts.next();
    }
    let name = parts.find(|part| !starts_with_a_version(part)).filter(|it| !it.ends_with(".tgz"))?;
    let dash = name.match_indices('-').map(|(at, _)| at).find(|at| starts_with_a_version(&name[at + 1..]));
    Some(&name[..dash.unwrap_or(name.len())]).filter(|it| !matches!(*it, "" | "."))
}

fn starts_with_a_version(text: &str) -> bool {
    let major = text.strip_prefix('v').unwrap_or(text);
    let rest = major.trim_start_matches(|it: char| it.is_ascii_digit());
    rest.len() < major.len()
        && rest.strip_prefix('.').is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()))
}

impl<'a> Chart<'a> {
    /// Empty when the reference does not say.
    fn name(&self) -> &'a str {
        chart_named_by(self.reference, self.source_kind).unwrap_or_default()
    }

    /// The name that Flux would reinstall it under. A folder need not be named as its chart, so only a change of one counts.
    fn renamed_from(&self, old: &Self) -> Option<&'a str> {
        let name = self.name();
        let is_telling = self.source_kind == "HelmRepository" || name != old.name();
        let reinstalls = self.change_strategy != "InPlaceUpdate";
        (is_telling && reinstalls && !name.is_empty() && name != old.installed).then_some(name)
    }
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

impl Identity {
    pub fn local(storage: Key) -> Self {
        Self { cluster: None, storage }
    }
}

impl<'a> Naming<'a> {
    /// The Helm release that deleting it would uninstall: what Flux remembers, and else what the spec names.
    pub fn identity(&self) -> Identity {
        let configured = self.configured_storage();
        self.in_its_cluster(Key::new(
            first_set(&[self.installed.storage_namespace, &configured.namespace]),
            first_set(&[self.installed.release, &configured.name]),
        ))
    }

    /// The Helm release that it has, and the one that it is about to take over if that differs.
    pub fn resolves_to(&self) -> impl Iterator<Item = Identity> + use<> {
        let (current, next) = (self.identity(), self.in_its_cluster(self.configured_storage()));
        let next = (next != current).then_some(next);
        std::iter::once(current).chain(next)
    }

    /// Where the chart's objects and hooks are.
    pub fn target_namespace(&self) -> &'a str {
        first_set(&[self.installed.target_namespace, self.spec.target_namespace, self.namespace])
    }

    /// The reinstall that `new` would cause, in the words that the `reinstall` annotation must repeat.
    /// One that the old spec had already asked for counts only if this write `resumes` the release.
    pub fn reinstall_as(&self, new: &Naming<'_>, resumes: bool) -> Option<String> {
        if self.installed.release.is_empty() || self.installed.storage_namespace.is_empty() {
            return None;
        }
        let words = |storage: Key, target: &str, chart: &str| {
            crate::text::printable(&format!("{storage} in {target}, chart {chart}"))
        };
        let configured = |naming: &Naming<'_>| {
            let target = first_set(&[naming.spec.target_namespace, self.namespace]);
            words(
                naming.configured_storage(),
                target,
                naming.chart.renamed_from(&self.chart).unwrap_or(self.chart.installed),
            )
        };
        let (from, to) =
            (words(self.identity().storage, self.target_namespace(), self.chart.installed), configured(new));
        (to != from && (resumes || to != configured(self))).then(|| format!("{from} -> {to}"))
    }

    /// Its objects outlive its own namespace.
    pub fn installs_elsewhere(&self) -> bool {
        self.kube_config.is_some() || self.target_namespace() != self.namespace
    }

    fn configured_storage(&self) -> Key {
        let name = match (self.spec.release, self.spec.target_namespace) {
            ("", "") => self.name.to_owned(),
            ("", target) => format!("{target}-{}", self.name),
            (name, _) => name.to_owned(),
        };
        Key::new(first_set(&[self.spec.storage_namespace, self.namespace]), &shorten(name))
    }

    fn in_its_cluster(&self, storage: Key) -> Identity {
        let cluster = self.kube_config.cloned().map(|mut kube_config| {
            // Flux reads these keys when none is named.
            let secret = kube_config.secret_ref.as_mut();
            if let Some(secret) = secret.filter(|secret| matches!(&*secret.key, "value" | "value.yaml")) {
                secret.key.clear();
            }
            (self.namespace.to_owned(), kube_config)
        });
        Identity { cluster, storage }
    }
}

fn first_set<'a>(choices: &[&'a str]) -> &'a str {
    choices.iter().copied().find(|choice| !choice.is_empty()).unwrap_or_default()
}

/// Flux's way to fit a name into Helm's 53 characters.
fn shorten(name: String) -> String {
    match name.get(..40) {
        Some(head) if name.len() > 53 => format!("{head}-{}", short_digest(&name)),
        _ => name,
    }
}

/// Twelve hex digits of the SHA-256.
pub fn short_digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(namespace: &str, kube_config: &str) -> Identity {
        let kube_config: Option<KubeConfigRef> = serde_json::from_str(kube_config).unwrap();
        let spec = Names { release: "db", target_namespace: "", storage_namespace: "data" };
        Naming { namespace, name: "any", kube_config: kube_config.as_ref(), spec, ..Naming::default() }
            .identity()
    }

    #[test]
    fn a_cluster_is_told_by_its_kubeconfig() {
        let secret = r#"{"secretRef": {"name": "a"}}"#;
        assert_eq!(identity("one", "null"), identity("two", "null"));
        assert_eq!(
            identity("one", secret),
            identity("one", r#"{"secretRef": {"name": "a", "key": "value"}}"#)
        );
        for (namespace, other) in [
            ("two", secret),
            ("one", "null"),
            ("one", r#"{"secretRef": {"name": "b"}}"#),
            ("one", r#"{"secretRef": {"name": "a", "key": "staging"}}"#),
            ("one", r#"{"configMapRef": {"name": "a"}}"#),
        ] {
            assert_ne!(identity("one", secret), identity(namespace, other), "{other}");
        }
        assert_ne!(
            identity("one", r#"{"configMapRef": {"name": "a"}}"#),
            identity("one", r#"{"configMapRef": {"name": "b"}}"#)
        );
    }
}
