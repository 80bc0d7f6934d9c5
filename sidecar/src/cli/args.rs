//! The command line. Doc comments here are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use helmrelease::intent::RequireDeletionPolicy;
use helmrelease::keys;

use crate::contents::WELL_KNOWN_DATA_KINDS;
use crate::marks::{Feature, Marking};
use crate::plan::{Config, Settings};
use crate::selector::Selector;
use crate::timing::{DEFAULT_DRAIN_TIMEOUT, parse_duration};

#[derive(Parser)]
#[command(name = "helmrelease-guard", version, about)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The namespace to work in. For run and sweep, the sidecar's own
    #[arg(short, long, global = true, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Other tools' annotations that name an owner, as in the policy's settings
    #[arg(long, global = true, value_name = "KEYS", default_value = keys::DEFAULT_OWNER_ANNOTATIONS.join(","))]
    owner_annotations: String,
}

#[derive(Subcommand)]
pub enum Command {
    /// List releases that are suspended, protected or being deleted, and prunes that were refused
    Status(Listing),
    /// Say what holds a release's deletion or suspension, and what to type next
    Why(Why),
    /// Find Helm releases that Flux left behind. Exits 0 if clean, 1 with findings, 2 on an error
    Audit(Audit),
    /// Suspend a release, with an owner and a reason
    Suspend(Suspend),
    /// Resume a release that you suspended. An orphan then stops being one
    Resume(Resume),
    /// Mark a release so that deleting it keeps what it installed. Also frees a stuck deletion
    Orphan(Orphan),
    /// Delete a namespace's releases, dependents first, and wait for their uninstalls
    Teardown(Teardown),
    /// Run the sidecar
    Run(Run),
    /// Stop the sidecar and remove all its fences and marks
    Sweep(Sweep),
    /// Remove the marks of features that have been turned off
    Unmark(Unmark),
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
}

#[derive(Args)]
pub struct Listing {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only releases with these labels. For audit, the labels of Helm's records
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: Selector,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
}

#[derive(Args)]
pub struct Records {
    /// The sidecar's namespace, where outcome records are [default: found by its Lease]
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    pub guard_namespace: Option<String>,
}

#[derive(Args)]
pub struct Why {
    #[arg(value_parser = object_name)]
    pub name: String,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub records: Records,
    #[command(flatten, next_help_heading = "The sidecar's settings, if they are not the defaults")]
    pub planner: Planner,
}

#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    pub listing: Listing,
    #[command(flatten)]
    pub records: Records,
}

#[derive(Args)]
pub struct Suspend {
    #[arg(value_parser = object_name)]
    pub name: String,
    /// Why it is suspended
    #[arg(long, value_parser = not_blank)]
    pub reason: String,
    /// How long it should last. Passing the deadline raises an alert, and never resumes
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
    /// Who owns the suspension [default: the authenticated user]
    #[arg(long, value_parser = not_blank)]
    pub owner: Option<String>,
    /// Take over someone else's suspension
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Resume {
    #[arg(value_parser = object_name)]
    pub name: String,
    /// End a suspension that is not yours
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Orphan {
    #[arg(value_parser = object_name)]
    pub name: String,
    /// How long to wait for a release that is being deleted to go
    #[arg(long, default_value = "20s", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
    #[command(flatten)]
    pub records: Records,
}

#[derive(Args)]
pub struct Teardown {
    /// Only releases with these labels
    #[arg(short = 'l', long, conflicts_with = "delete_namespace")]
    pub selector: Option<Selector>,
    /// How long to wait for all of them
    #[arg(long, default_value = "10m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
    /// How many uninstalls may run at once. Flux has four workers by default
    #[arg(long, default_value = "2")]
    pub concurrency: std::num::NonZeroUsize,
    /// At the timeout, let go of releases in other clusters, on record
    #[arg(long)]
    pub abandon: bool,
    /// Then delete the namespace
    #[arg(long)]
    pub delete_namespace: bool,
    /// The label that names the release that provides a release's cluster, as in the sidecar's settings
    #[arg(long, default_value = keys::CLUSTER_RELEASE_LABEL, value_name = "KEY")]
    pub cluster_release_label: String,
    /// Only show the plan
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first. Needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub records: Records,
}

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
    /// The features whose marks to write or to remove, comma-separated: protection [default: none for run, all for sweep]
    #[arg(long, value_name = "FEATURES", value_parser = features)]
    pub marks: Option<Features>,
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
        Marking { features, shard: self.selector.clone(), ..Marking::default() }
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|word| !word.is_empty())
}

fn features(list: &str) -> Result<Features, String> {
    words(list).map(|word| Feature::from_str(word, true)).collect::<Result<_, _>>().map(Features)
}

impl Global {
    pub fn owner_annotations(&self) -> Vec<String> {
        words(&self.owner_annotations).map(String::from).collect()
    }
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
        Settings { config, require_deletion_policy: self.require_deletion_policy }
    }
}

fn required_policy(text: &str) -> Result<RequireDeletionPolicy, &'static str> {
    RequireDeletionPolicy::parse(text).ok_or("write never, unowned or always")
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it must not be blank") } else { Ok(text.trim().to_owned()) }
}

/// An empty name would address the whole collection.
fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    match text.bytes().next().is_some_and(is_plain)
        && text.bytes().all(|byte| is_plain(byte) || b"-.".contains(&byte))
    {
        true => Ok(text.to_owned()),
        false => Err("a Kubernetes name has only lower-case letters, digits, - and ."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The model check and `teardown` use the planner's defaults, and users get the flags'.
    #[test]
    fn the_flags_default_to_the_planners_defaults() {
        let Cli { command: Command::Run(run), global } = Cli::parse_from(["helmrelease-guard", "run"]) else {
            panic!()
        };
        assert_eq!(run.shard.planner.settings(&global.owner_annotations()), Config::default().into());
    }
}
