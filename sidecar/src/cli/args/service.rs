//! The flags of the commands that the chart starts.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use helmrelease::intent::RequireDeletionPolicy;
use helmrelease::keys;

use super::{Format, object_name, words};
use crate::contents::WELL_KNOWN_DATA_KINDS;
use crate::duration::parse_duration;
use crate::marks::{Feature, Marking};
use crate::plan::{Config, Settings};
use crate::selector::Selector;
use crate::timing::DEFAULT_DRAIN_TIMEOUT;

#[derive(Args)]
pub struct Planner {
    /// Which suspended releases need a deletion policy, as in the policy's settings: never, unowned or always
    #[arg(long, default_value = "unowned", value_name = "WHICH", value_parser = required_policy)]
    require_deletion_policy: RequireDeletionPolicy,
    /// How long a fence may hold a deletion after Flux has let go
    #[arg(long, default_value = "10m", value_parser = parse_duration, allow_hyphen_values = true)]
    fence_timeout: Duration,
    /// Repair Helm revisions that an interrupted uninstall left as "uninstalling"
    #[arg(long)]
    recovery: bool,
    /// How long past its uninstall timeout such a revision must be
    #[arg(long, default_value = "1m", value_parser = parse_duration, allow_hyphen_values = true)]
    recovery_margin: Duration,
    /// Let go of deleting releases whose cluster is being torn down
    #[arg(long, default_value = "true", action = ArgAction::Set)]
    tenant_cleanup: bool,
    /// How long Flux may try once a release's cluster is being torn down
    #[arg(long, default_value = "2m", value_parser = parse_duration, allow_hyphen_values = true)]
    tenant_grace: Duration,
    /// The same, when the only evidence is a terminating namespace
    #[arg(long, default_value = "10m", value_parser = parse_duration, allow_hyphen_values = true)]
    namespace_grace: Duration,
    /// The label that names the release that provides a release's cluster
    #[arg(long, default_value = keys::CLUSTER_RELEASE_LABEL, value_name = "KEY")]
    cluster_release_label: String,
    /// Disable the delete hooks of releases in terminating namespaces
    #[arg(long, default_value = "true", action = ArgAction::Set)]
    namespace_teardown: bool,
}

#[derive(Args)]
pub struct Shard {
    /// Only releases with these labels. Each selector has its own Lease
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: Selector,
    /// The features whose marks to write or to remove, comma-separated: protection, ordering, credentials, held [default: none for run, all for sweep]
    #[arg(long, value_name = "FEATURES", value_parser = features)]
    pub marks: Option<Features>,
    /// helm-controller's flag of the same name, so that the credential hold knows that account
    #[arg(long, default_value = "", hide_default_value = true, value_name = "NAME")]
    pub default_service_account: String,
    /// The Helm release that installed the sidecar. A drain does not wait for that one's uninstall, which waits for the drain
    #[arg(long, value_name = "NAME")]
    pub own_release: Option<String>,
    /// How many outcome records to keep
    #[arg(long, default_value = "1000")]
    pub keep_records: std::num::NonZeroUsize,
    /// error, warn, info or debug
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    #[command(flatten)]
    pub planner: Planner,
}

#[derive(Args)]
pub struct Run {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The sidecar's own Deployment. While that wants a replica, stopping keeps the fences
    #[arg(long, value_parser = object_name)]
    pub deployment: Option<String>,
    /// Log each release's next step, write nothing and take no Lease
    #[arg(long)]
    pub dry_run: bool,
    /// How long a stopping leader may take to give up its fences
    #[arg(long, default_value = DEFAULT_DRAIN_TIMEOUT, value_parser = parse_duration, allow_hyphen_values = true)]
    pub shutdown_drain_timeout: Duration,
    /// Read each release's contents ahead of time, and record the uninstalls that destroyed data, left objects or were lifted
    #[arg(long, default_value = "true", action = ArgAction::Set)]
    pub record_uninstalls: bool,
    /// How long a deleted credential is held, at most, for an uninstall
    #[arg(long, default_value = "15m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub credential_timeout: Duration,
    /// Let a dependent in another namespace delay a release's deletion
    #[arg(long, default_value = "true", action = ArgAction::Set)]
    pub order_across_namespaces: bool,
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub shard: Shard,
}

#[derive(Args)]
pub struct Sweep {
    /// The sidecar's Deployment, to scale to zero first
    #[arg(long, value_parser = object_name)]
    pub deployment: Option<String>,
    /// The Job that runs this sweep. The timeout then counts from its start
    #[arg(long, value_parser = object_name)]
    pub job: Option<String>,
    /// By when the sweep ends. What it cannot finish it unfences and records
    #[arg(long, default_value = "145s", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
    /// How to print the report
    #[arg(short, long, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub shard: Shard,
}

#[derive(Args)]
pub struct Unmark {
    /// The features whose marks to remove, comma-separated
    #[arg(long, value_name = "FEATURES", value_parser = features)]
    pub marks: Features,
    /// The shard whose marks to remove
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: Selector,
    /// As for run
    #[arg(long, default_value = "", hide_default_value = true, value_name = "NAME")]
    pub default_service_account: String,
    /// By when to give up
    #[arg(long, default_value = "4m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Data {
    /// Further kinds whose objects are data, as Kind.group, comma-separated [default: well-known databases, VMs, storage and clusters]
    #[arg(long, value_name = "KINDS")]
    data_kinds: Option<String>,
}

/// clap would take a bare `Vec` for a flag that may be repeated.
#[derive(Clone)]
pub struct Features(pub Vec<Feature>);

impl Data {
    pub fn kinds(&self) -> Vec<String> {
        words(self.data_kinds.as_deref().unwrap_or(WELL_KNOWN_DATA_KINDS)).map(String::from).collect()
    }
}

impl Shard {
    pub fn marking(&self, by_default: &[Feature]) -> Marking {
        let features = self.marks.as_ref().map_or(by_default, |marks| &marks.0).to_vec();
        let default_account = self.default_service_account.clone();
        Marking { features, shard: self.selector.clone(), default_account, ..Marking::default() }
    }
}

fn features(list: &str) -> Result<Features, String> {
    words(list).map(|word| Feature::from_str(word, true)).collect::<Result<_, _>>().map(Features)
}

impl Planner {
    pub fn settings(&self, owner_annotations: &[String]) -> Settings {
        let config = Config {
            draining: false,
            owner_annotations: owner_annotations.to_vec(),
            fence_timeout: self.fence_timeout,
            recovery: self.recovery.then_some(self.recovery_margin),
            tenant_cleanup: self.tenant_cleanup,
            tenant_grace: self.tenant_grace,
            namespace_grace: self.namespace_grace,
            cluster_release_label: self.cluster_release_label.clone(),
            namespace_teardown: self.namespace_teardown,
        };
        Settings { config, require_deletion_policy: self.require_deletion_policy, own_release: None }
    }
}

fn required_policy(text: &str) -> Result<RequireDeletionPolicy, &'static str> {
    RequireDeletionPolicy::parse(text).ok_or("write never, unowned or always")
}
