//! The flags that stand for settings. The chart publishes its own under the same names.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::{ArgAction, Args, CommandFactory, Parser};
use helmrelease::intent::RequireDeletionPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{list, set, words};
use guard_model::duration::parse_duration;
use guard_model::quantity;
use guard_model::selector::Selector;
use guard_model::settings::{Feature, Settings};

#[derive(Args)]
pub struct Planner {
    /// Which suspended releases need a deletion policy, as in the policy's settings: never, unowned or always [default: unowned]
    #[arg(long, value_name = "WHICH", value_parser = required_policy)]
    require_deletion_policy: Option<RequireDeletionPolicy>,
    /// How long a fence may hold a deletion after Flux has let go [default: 10m]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    fence_timeout: Option<Duration>,
    /// Repair Helm revisions that an interrupted uninstall left as "uninstalling"
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    recovery: Option<bool>,
    /// How long past its uninstall timeout such a revision must be [default: 1m]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    recovery_margin: Option<Duration>,
    /// Let go of deleting releases whose cluster is being torn down [default: true]
    #[arg(long, action = ArgAction::Set)]
    tenant_cleanup: Option<bool>,
    /// How long Flux may try once a release's cluster is being torn down [default: 2m]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    tenant_grace: Option<Duration>,
    /// The same, when the only evidence is a terminating namespace [default: 10m]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    namespace_grace: Option<Duration>,
    /// The label that names the release that provides a release's cluster [default: helmrelease-guard.io/cluster-release]
    #[arg(long, value_name = "KEY")]
    cluster_release_label: Option<String>,
    /// Disable the delete hooks of releases in terminating namespaces [default: true]
    #[arg(long, action = ArgAction::Set)]
    namespace_teardown: Option<bool>,
}

#[derive(Args)]
pub struct Data {
    /// The kinds whose objects are data, as Kind.group, comma-separated. This replaces the list [default: as published, or well-known databases, VMs, storage and clusters]
    #[arg(long, value_name = "KINDS")]
    data_kinds: Option<String>,
}

/// Where and how admission acts.
#[derive(Args)]
pub struct Reach {
    /// The chart's policy.mode. In monitor mode nothing is kept from an upgrade, and nothing is deleted [default: protect]
    #[arg(long, value_parser = ["protect", "monitor"])]
    mode: Option<String>,
    /// The chart's policy.namespaceSelector, as JSON. Data elsewhere gets no marks [default: {}]
    #[arg(long, value_name = "JSON", value_parser = label_selector)]
    namespace_selector: Option<kube::core::Selector>,
    /// A claim that only these kinds own is no data, as Kind.group, comma-separated [default: VolSync's and Velero's]
    #[arg(long, value_name = "KINDS")]
    scratch_owners: Option<String>,
}

#[derive(Args)]
pub struct Undo {
    /// How long a deleted claim's volume is kept [default: 72h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    undo_keep: Option<Duration>,
    /// How old a claim must be for that [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    undo_min_age: Option<Duration>,
    /// How much is kept for one namespace at most, such as 500Gi [default: no limit]
    #[arg(long, value_name = "QUANTITY", value_parser = quantity::bytes)]
    undo_max_bytes: Option<u64>,
    /// Only the claims of these StorageClasses, comma-separated [default: all]
    #[arg(long, value_name = "NAMES")]
    undo_classes: Option<String>,
    /// Only the claims of the namespaces that this selects, as JSON [default: {}]
    #[arg(long, value_name = "JSON", value_parser = label_selector)]
    undo_namespace_selector: Option<kube::core::Selector>,
}

/// clap would take a bare `Vec` for a flag that may be repeated.
#[derive(Clone)]
pub struct Features(pub Vec<Feature>);

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Published {
    #[arg(long)]
    owner_annotations: Option<String>,
    #[arg(long, value_parser = features)]
    marks: Option<Features>,
    #[arg(long)]
    selector: Option<Selector>,
    #[arg(long, action = ArgAction::Set)]
    order_across_namespaces: Option<bool>,
    #[command(flatten)]
    planner: Planner,
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    undo: Undo,
}

/// The settings in an install's ConfigMap. A later version may publish more, which is left out.
pub fn published(data: &BTreeMap<String, String>) -> Result<Settings, clap::Error> {
    let command = Published::command();
    let known = command.get_arguments().filter_map(|flag| data.get_key_value(flag.get_long()?));
    let flags = Published::try_parse_from(known.map(|(name, value)| format!("--{name}={value}")))?;
    let mut settings = Settings::default();
    set(&mut settings.owner_annotations, flags.owner_annotations.as_deref().map(list));
    set(&mut settings.features, flags.marks.map(|marks| marks.0));
    set(&mut settings.shard, flags.selector);
    set(&mut settings.orders_across_namespaces, flags.order_across_namespaces);
    flags.planner.apply(&mut settings);
    flags.data.apply(&mut settings);
    flags.reach.apply(&mut settings);
    flags.undo.apply(&mut settings);
    Ok(settings)
}

impl Planner {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.require_deletion_policy, self.require_deletion_policy);
        set(&mut settings.fence_timeout, self.fence_timeout);
        set(&mut settings.recovers, self.recovery);
        set(&mut settings.recovery_margin, self.recovery_margin);
        set(&mut settings.tenant_cleanup, self.tenant_cleanup);
        set(&mut settings.tenant_grace, self.tenant_grace);
        set(&mut settings.namespace_grace, self.namespace_grace);
        set(&mut settings.cluster_release_label, self.cluster_release_label.clone());
        set(&mut settings.namespace_teardown, self.namespace_teardown);
    }
}

impl Data {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.data_kinds, self.data_kinds.as_deref().map(list));
    }
}

impl Reach {
    pub fn apply(&self, settings: &mut Settings) {
        set(&mut settings.monitors, self.mode.as_ref().map(|mode| mode == "monitor"));
        set(&mut settings.namespaces, self.namespace_selector.clone());
        set(&mut settings.scratch_owners, self.scratch_owners.as_deref().map(list));
    }
}

impl Undo {
    pub fn apply(&self, Settings { undo, .. }: &mut Settings) {
        set(&mut undo.keep, self.undo_keep);
        set(&mut undo.min_age, self.undo_min_age);
        set(&mut undo.max_bytes, self.undo_max_bytes.map(Some));
        set(&mut undo.classes, self.undo_classes.as_deref().map(list));
        set(&mut undo.namespaces, self.undo_namespace_selector.clone());
    }
}

fn label_selector(json: &str) -> anyhow::Result<kube::core::Selector> {
    Ok(serde_json::from_str::<LabelSelector>(json)?.try_into()?)
}

pub fn features(list: &str) -> Result<Features, String> {
    let unknown = |word: &str| format!("{word} is none of {}", Feature::ALL.map(Feature::name).join(", "));
    words(list)
        .map(|word| Feature::named(word).ok_or_else(|| unknown(word)))
        .collect::<Result<_, _>>()
        .map(Features)
}

fn required_policy(text: &str) -> Result<RequireDeletionPolicy, &'static str> {
    RequireDeletionPolicy::parse(text).ok_or("write never, unowned or always")
}

#[test]
fn what_is_published_replaces_the_defaults_and_what_is_new_is_left_out() {
    let data =
        [("marks", "ordering"), ("recovery", "true"), ("data-kinds", "A.b,C.d"), ("of-a-later-version", "1")];
    let settings = published(&data.map(|(key, value)| (key.to_owned(), value.to_owned())).into()).unwrap();
    assert_eq!((settings.features, settings.recovers), (vec![Feature::Ordering], true));
    assert_eq!(settings.data_kinds, ["A.b", "C.d"]);
    assert_eq!(settings.fence_timeout, Settings::default().fence_timeout);
}
