//! The command line. Doc comments here are the help text.

mod names;
mod pauses;
mod previews;
mod service;
mod settings;
mod volumes;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use self::names::{any_name, not_blank, object_name, release_name};
pub use self::pauses::{Handover, PauseFilter, Pauses, Resume, Suspend};
pub use self::previews::{Diff, FailOn, Preview, PreviewFormat};
pub use self::service::{Run, Shard, Sweep, Unmark};
pub use self::settings::{Data, Planner, published};
pub use self::volumes::{Picking, Restore, Volumes};
use guard_model::duration::parse_duration;
use guard_model::selector::Selector;
use guard_model::settings::Settings;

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
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER", value_parser = not_blank)]
    pub user: Option<String>,
    /// A group to impersonate with it. It may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "user")]
    pub groups: Vec<String>,
    /// Other tools' annotations that name an owner, comma-separated [default: as published, or Flux Operator's and Weave GitOps']
    #[arg(long, global = true, value_name = "KEYS")]
    owner_annotations: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say whether the guard enforces, and which data it covers. Exits 0 if it enforces and its sidecar is well, 1 if not, 2 on an error
    Check(Check),
    /// List releases that are suspended, protected or being deleted, and prunes that were refused
    Status(Status),
    /// Say what holds a release's deletion or suspension, and what to type next
    Why(Why),
    /// Say what a deletion would destroy, remove and leave. Exits 0 if it destroys no data, 1 if it does, 2 if that is unknown
    Preview(Preview),
    /// Say what merging one rendered tree over another would destroy, with no cluster. Exits 1 for a loss that is not approved, 2 on an error
    Diff(Diff),
    /// Preview, confirm and delete releases, and say what stayed
    Delete(Delete),
    /// List the volumes of deleted claims that undo keeps
    Volumes(Volumes),
    /// Bring a deleted claim back, with its volume
    Restore(Restore),
    /// Delete kept volumes now, for good
    Purge(Picking),
    /// List the outcome records of deletions
    Outcomes(Outcomes),
    /// Find Helm releases that Flux left behind. Exits 0 if clean, 1 with findings, 2 on an error
    Audit(Audit),
    /// Pause releases and Kustomizations, with an owner and a reason
    Suspend(Suspend),
    /// Give your pauses to another owner
    Handover(Handover),
    /// End your pauses, and wait until Flux is Ready. An orphan that you name stops being one
    Resume(Resume),
    /// Mark releases so that deleting them keeps what they installed. Also frees a stuck deletion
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
pub struct Check {
    /// Look in every namespace, as it does unless -n names one
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub data: Data,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub listing: Listing,
    #[command(flatten)]
    pub filter: PauseFilter,
    /// Then print each release again as it changes
    #[arg(short, long)]
    pub watch: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Chosen {
    /// HelmReleases in the namespace, as NAME or hr/NAME
    #[arg(value_parser = release_name)]
    pub names: Vec<String>,
    /// The namespace's releases with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// All of the namespace's releases
    #[arg(long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Records {
    /// The sidecar's namespace, where outcome records are [default: as published]
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    pub guard_namespace: Option<String>,
}

#[derive(Args)]
pub struct Why {
    /// A HelmRelease's NAME, or KIND/NAME: ks, ns, pvc, pv, crd or one of the data kinds
    #[arg(value_parser = any_name, value_name = "NAME")]
    pub object: (String, String),
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub records: Records,
    #[command(flatten, next_help_heading = "The sidecar's settings, to override what it publishes")]
    pub planner: Planner,
}

#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    pub listing: Listing,
    /// Also find objects whose HelmRelease and Helm release are both gone
    #[arg(long)]
    pub objects: bool,
    /// Also find HelmReleases that their Kustomization or parent no longer lists
    #[arg(long)]
    pub stranded: bool,
    #[command(flatten)]
    pub records: Records,
}

#[derive(Args)]
pub struct Delete {
    #[arg(required = true, value_parser = release_name)]
    pub names: Vec<String>,
    /// Keep what they installed
    #[arg(long)]
    pub orphan: bool,
    /// Go ahead though someone else has paused one
    #[arg(long)]
    pub force: bool,
    /// Only show the preview
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first. Needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    /// How long to wait for all of them
    #[arg(long, default_value = "10m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
    #[command(flatten)]
    pub data: Data,
}

#[derive(Args)]
pub struct Outcomes {
    /// Of releases in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only those of the last so long, such as 2d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub since: Option<Duration>,
    /// How to print the result
    #[arg(short, long, default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub records: Records,
}

#[derive(Args)]
pub struct Orphan {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Why it is kept. Its outcome record will say so
    #[arg(long, value_parser = not_blank)]
    pub reason: Option<String>,
    /// Go ahead though someone else has paused one
    #[arg(long)]
    pub force: bool,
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
    /// The label that names the release that provides a release's cluster [default: as published]
    #[arg(long, value_name = "KEY")]
    cluster_release_label: Option<String>,
    /// Only show the plan
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first. Needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub records: Records,
}

impl Global {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.owner_annotations, self.owner_annotations.as_deref().map(list));
    }
}

impl Teardown {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.cluster_release_label, self.cluster_release_label.clone());
        self.data.apply(settings);
    }
}

/// A flag that was not given leaves its setting as it is.
fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

fn list(text: &str) -> Vec<String> {
    words(text).map(String::from).collect()
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|word| !word.is_empty())
}
