//! A connection to the cluster that the user chose.

use anyhow::{Context, ensure};
use http::Method;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::json;

use super::aim::Aim;
use super::args::{Global, Listing};
use super::{connection, output};
use guard_client::releases::namespace_path;
use guard_client::{Cluster, Path};
use guard_controller::engine::{Engine, Observer};
use guard_model::enforcement::cover::Cover;
use guard_model::pause::Caller;
use guard_model::release::{Key, Release};
use guard_model::selector::Selector;
use guard_model::settings::Settings;

pub struct Session {
    pub cluster: Cluster,
    pub namespace: String,
    pub settings: Settings,
    /// Empty until a command asks the installs.
    pub cover: Cover,
    aim: Aim,
}

impl Session {
    /// With the default settings, and the global flags over them.
    pub async fn open(global: &Global) -> anyhow::Result<Self> {
        let ((client, default_namespace), mut settings) =
            (connection::connect(global).await?, Settings::default());
        global.apply(&mut settings);
        let namespace = global.namespace.clone().unwrap_or(default_namespace);
        let cluster =
            Cluster { client, user_agent: concat!("helmrelease-guard/", env!("CARGO_PKG_VERSION")) };
        Ok(Self { cluster, namespace, settings, cover: Cover::default(), aim: Aim::of(global) })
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

    /// The releases that `-l` or `--all` chooses. A misspelt selector must not look like success.
    pub async fn choose(
        &self,
        scope: Option<&str>,
        selector: Option<&Selector>,
    ) -> anyhow::Result<Vec<Release>> {
        if scope.is_some() {
            self.require_namespace().await?;
        }
        let labels = selector.map(ToString::to_string).unwrap_or_default();
        let releases = self.cluster.releases(scope, &labels).await?;
        ensure!(labels.is_empty() || !releases.is_empty(), nothing_matches("HelmRelease", scope, &labels));
        Ok(releases)
    }

    pub fn observer(&self) -> Observer<'_> {
        Observer { cluster: &self.cluster, settings: &self.settings, records: None, cache: None }
    }

    /// One that writes outcome records to this namespace.
    pub fn engine(&self, records: &str) -> Engine {
        Engine::new(
            self.cluster.clone(),
            records,
            Settings { shard: Selector::default(), ..self.settings.clone() },
        )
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

    pub async fn caller(&self) -> anyhow::Result<Caller> {
        let path = Path::of("authentication.k8s.io/v1", None, "selfsubjectreviews");
        let review: SelfSubjectReview = self
            .cluster
            .write(Method::POST, &path, &json!({}))
            .await
            .context("cannot ask the cluster who you are")?;
        let user = review.status.and_then(|status| status.user_info).unwrap_or_default();
        let name = user.username.context("the cluster does not say who you are")?;
        Ok(Caller { name, groups: user.groups.unwrap_or_default() })
    }

    pub fn command(&self, command: &str) -> String {
        self.aim.command(command)
    }
}

pub fn place(scope: Option<&str>) -> String {
    scope.map_or("any namespace".to_owned(), |name| format!("namespace {name}"))
}

pub fn nothing_matches(kind: &str, scope: Option<&str>, labels: &str) -> String {
    format!("no {kind} in {} has the labels {labels}", place(scope))
}
