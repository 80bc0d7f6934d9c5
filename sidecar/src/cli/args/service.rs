//! The flags of the commands that the chart starts.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{ArgAction, Args};

use super::settings::{Data, Features, Planner, Reach, Undo, features};
use super::{Format, object_name, set};
use guard_model::duration::parse_duration;
use guard_model::selector::Selector;
use guard_model::settings::Settings;
use guard_model::timing::DEFAULT_DRAIN_TIMEOUT;

#[derive(Args)]
pub struct Shard {
    /// Only releases with these labels. Each selector has its own Lease
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: Selector,
    /// The features whose marks to write or to remove, comma-separated: protection, ordering, credentials, held, undo [default: protection,held for run, all for sweep]
    #[arg(long, value_name = "FEATURES", value_parser = features)]
    pub marks: Option<Features>,
    /// helm-controller's flag of the same name, so that the credential hold knows that account
    #[arg(long, default_value = "", hide_default_value = true, value_name = "NAME")]
    pub default_service_account: String,
    /// The Helm release that installed the sidecar. A drain does not wait for that one's uninstall, which waits for the drain
    #[arg(long, value_name = "NAME")]
    pub own_release: Option<String>,
    /// The ConfigMap in which the leader publishes its test of admission. The sweep deletes it
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub state: Option<String>,
    /// How many outcome records to keep
    #[arg(long, default_value = "1000")]
    pub keep_records: std::num::NonZeroUsize,
    /// error, warn, info or debug
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    #[command(flatten)]
    pub planner: Planner,
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub reach: Reach,
    #[command(flatten)]
    pub undo: Undo,
}

#[derive(Args)]
pub struct Run {
    /// Where to serve /healthz, /startupz, /readyz and /metrics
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
    /// The ClusterAdmissionPolicies to test, comma-separated
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    pub webhooks: Vec<String>,
    /// The ValidatingAdmissionPolicies to test, comma-separated
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    pub admission_policies: Vec<String>,
    /// The policy's revision setting. /startupz fails until the webhooks answer with it
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    pub policy_revision: String,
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
    /// The chart's ConfigMap of earlier values, to delete
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub history: Option<String>,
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
    #[arg(long, value_name = "FEATURES", value_parser = features, required_unless_present = "history")]
    pub marks: Option<Features>,
    /// The shard's new selector. Marks then stay on what that selects too, and its lists on Namespaces pass to it
    #[arg(long, value_name = "SELECTOR", conflicts_with = "history")]
    pub new_selector: Option<Selector>,
    /// The chart's ConfigMap of earlier values. Removes all their marks but those of --keep and --selector, and then leaves only those in it
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "marks", requires = "keep")]
    pub history: Option<String>,
    /// With --history: the features that are on now, comma-separated
    #[arg(long, value_name = "FEATURES", value_parser = features, requires = "history", conflicts_with = "marks")]
    pub keep: Option<Features>,
    /// The shard whose marks to remove, or with --history to keep
    #[arg(short = 'l', long, default_value = "", hide_default_value = true, value_parser = with_its_text)]
    pub selector: (Selector, String),
    /// As for run
    #[arg(long, default_value = "", hide_default_value = true, value_name = "NAME")]
    pub default_service_account: String,
    /// Also remove each helm.sh/resource-policy: keep that the sidecar wrote. One of your own on top of that goes too
    #[arg(long)]
    pub keeps: bool,
    #[command(flatten)]
    pub data: Data,
    /// By when to give up
    #[arg(long, default_value = "4m", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Duration,
}

impl Shard {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.features, self.marks.clone().map(|marks| marks.0));
        (settings.shard, settings.default_account) =
            (self.selector.clone(), self.default_service_account.clone());
        self.planner.apply(settings);
        self.data.apply(settings);
        self.reach.apply(settings);
        self.undo.apply(settings);
    }
}

fn with_its_text(text: &str) -> Result<(Selector, String), String> {
    Ok((text.parse()?, text.to_owned()))
}
