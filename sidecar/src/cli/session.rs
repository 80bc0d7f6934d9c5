//! A connection to the cluster that the user chose.

use anyhow::{Context, bail, ensure};
use helmrelease::text::shell_word;
use http::Method;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::json;

use super::args::{Global, Listing, Records};
use super::{connection, output};
use crate::aftermath::FullRecord;
use crate::cluster::records::LABELS;
use crate::cluster::releases::namespace_path;
use crate::cluster::{ApiResult, Cluster, Path};
use crate::engine::{Engine, Observer};
use crate::plan::{Config, Settings};
use crate::release::{Key, Release};
use crate::selector::Selector;

pub struct Session {
    pub cluster: Cluster,
    pub namespace: String,
    pub owner_annotations: Vec<String>,
    /// What aims a command as this one was aimed: its flag, Helm's flag for the same, and the value.
    aim: Vec<(&'static str, &'static str, String)>,
}

impl Session {
    pub async fn open(global: &Global) -> anyhow::Result<Self> {
        let (client, default_namespace) = connection::connect(global).await?;
        let aim = (global
            .kubeconfig
            .iter()
            .map(|path| ("--kubeconfig", "--kubeconfig", path.display().to_string())))
        .chain(global.context.iter().map(|name| ("--context", "--kube-context", name.clone())))
        .chain(global.user.iter().map(|name| ("--as", "--kube-as-user", name.clone())))
        .chain(global.groups.iter().map(|name| ("--as-group", "--kube-as-group", name.clone())));
        Ok(Self {
            cluster: Cluster { client },
            namespace: global.namespace.clone().unwrap_or(default_namespace),
            owner_annotations: global.owner_annotations(),
            aim: aim.collect(),
        })
    }

    /// The namespace to list, or `None` for all. Someone who may not list them all gets their own.
    pub async fn scope(&self, listing: &Listing) -> Option<&str> {
        if !listing.all_namespaces {
            return Some(&self.namespace);
        }
        let is_forbidden = async |scope: Option<&str>| {
            self.cluster.try_listing_releases(scope).await.is_err_and(|error| error.is_forbidden())
        };
        let is_a_tenant = is_forbidden(None).await && !is_forbidden(Some(&self.namespace)).await;
        is_a_tenant.then(|| {
            output::warn(&format!(
                "you may not list HelmReleases in all namespaces, so only {} is shown",
                self.namespace
            ));
            self.namespace.as_str()
        })
    }

    /// A misspelt namespace must not look clean. It passes where namespaces may not be read.
    pub async fn require_namespace(&self) -> anyhow::Result<()> {
        let found = self.cluster.get_metadata(&namespace_path(&self.namespace)).await;
        ensure!(!matches!(found, Ok(None)), "there is no namespace {}", self.namespace);
        Ok(())
    }

    /// The sidecar's defaults, for a command that is not told its settings.
    pub fn settings(&self) -> Settings {
        Config { owner_annotations: self.owner_annotations.clone(), ..Config::default() }.into()
    }

    pub fn observer<'a>(&'a self, config: &'a Settings) -> Observer<'a> {
        Observer { cluster: &self.cluster, config, records: None, cache: None }
    }

    /// One that writes outcome records to this namespace.
    pub fn engine(&self, records: &str) -> Engine {
        Engine::new(self.cluster.clone(), records, Selector::default(), &self.owner_annotations)
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub async fn find(&self, name: &str) -> anyhow::Result<Option<Release>> {
        self.look_for(&self.key(name)).await
    }

    pub async fn require(&self, key: &Key) -> anyhow::Result<Release> {
        self.look_for(key).await?.with_context(|| format!("there is no HelmRelease {key}"))
    }

    pub async fn find_all(&self, names: &[String]) -> anyhow::Result<Vec<Release>> {
        let mut releases = Vec::new();
        for name in names {
            releases.push(self.require(&self.key(name)).await?);
        }
        Ok(releases)
    }

    async fn look_for(&self, key: &Key) -> anyhow::Result<Option<Release>> {
        let release = self.cluster.release(key).await?;
        if release.is_none() {
            self.cluster.require_crd().await?;
        }
        Ok(release)
    }

    pub async fn user(&self) -> anyhow::Result<String> {
        let path = Path::of("authentication.k8s.io/v1", None, "selfsubjectreviews");
        let review: SelfSubjectReview = self
            .cluster
            .write(Method::POST, &path, &json!({}))
            .await
            .context("cannot ask the cluster who you are")?;
        review
            .status
            .and_then(|status| status.user_info?.username)
            .context("the cluster does not say who you are")
    }

    /// Only sidecars' namespaces are read: a tenant could forge a record in its own, command and all.
    pub async fn records(&self, records: &Records) -> ApiResult<(Vec<FullRecord>, Vec<String>)> {
        let (mut all, mut unreadable) = (Vec::new(), Vec::new());
        for namespace in self.guard_namespaces(records).await? {
            for label in LABELS {
                let (found, broken) = self.cluster.records(&namespace, label).await?;
                all.extend(found);
                unreadable.extend(broken.iter().map(|name| format!("{namespace}/{name}")));
            }
        }
        all.sort_by_key(|full| full.record.recorded_at);
        Ok((all, unreadable))
    }

    /// The one namespace to write records to.
    pub async fn guard_namespace(&self, records: &Records) -> anyhow::Result<String> {
        let advice = "name the namespace for outcome records with --guard-namespace";
        match self.guard_namespaces(records).await.context(advice)?.as_slice() {
            [namespace] => Ok(namespace.clone()),
            found => bail!("found {} sidecar namespaces: {advice}", found.len()),
        }
    }

    async fn guard_namespaces(&self, records: &Records) -> ApiResult<Vec<String>> {
        match &records.guard_namespace {
            Some(namespace) => Ok(vec![namespace.clone()]),
            None => Ok(self.cluster.sidecar_namespaces().await?.into_iter().collect()),
        }
    }

    /// Aims a command at the cluster that this one was aimed at, and names the plugin as it was called.
    pub fn command(&self, command: &str) -> String {
        let flags = |for_helm: bool| {
            let flag = |(ours, helms, value): &(&str, &str, String)| {
                format!(" {}={}", if for_helm { helms } else { ours }, shell_word(value))
            };
            self.aim.iter().map(flag).collect::<String>()
        };
        // A command for a tenant's cluster brings its own kubeconfig.
        if command.starts_with('(') {
            return command.to_owned();
        }
        let mut starts_command = true;
        let words = command.split(' ').map(|word| {
            let aimed = match word {
                "kubectl" if starts_command => format!("kubectl{}", flags(false)),
                "helm" if starts_command => format!("helm{}", flags(true)),
                "helmrelease-guard" if starts_command => format!("{}{}", program(), flags(false)),
                _ => word.to_owned(),
            };
            starts_command = matches!(word, "|" | "&&");
            aimed
        });
        words.collect::<Vec<String>>().join(" ")
    }
}

fn program() -> &'static str {
    let called_as = std::env::args_os().next().unwrap_or_default();
    let file = std::path::Path::new(&called_as).file_name().unwrap_or_default();
    if file.to_string_lossy().starts_with("kubectl-") {
        "kubectl helmrelease-guard"
    } else {
        "helmrelease-guard"
    }
}
