//! What `status` says of Kustomizations and Namespaces: the prunes that wait or were dropped, the Kustomizations that
//! are suspended, and the approvals that are standing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::future::join_all;
use helmrelease::keys;
use helmrelease::text::{clipped, printable};
use jiff::Timestamp;
use serde::Serialize;

use super::data;
use crate::cli::args::{Listing, PauseFilter};
use crate::cli::census::Census;
use crate::cli::session::Session;
use crate::cli::{output, stakes};
use guard_model::clock::between;
use guard_model::commands::{annotate_command, delete_command, guard_command};
use guard_model::duration::age;
use guard_model::enforcement::cover::Lapse;
use guard_model::kustomization::Kustomization;
use guard_model::manifest::Reference;
use guard_model::object::{Kind, Marked, Target, exemption};
use guard_model::pause::Pause;
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;
use guard_model::world::World;

/// The listed releases, by the Kustomization that applied them.
#[derive(Default)]
pub struct Applied {
    by_kustomization: HashMap<Key, BTreeMap<Key, Standing>>,
    all: HashSet<Target>,
}

#[derive(Clone, Copy)]
struct Standing {
    /// It is live, and nothing exempts it from a prune.
    is_prunable: bool,
    would_be_refused: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    refused_prunes: Vec<RefusedPrune>,
    suspended_kustomizations: Vec<Suspended>,
    /// The Namespaces and Kustomizations that say `uninstall`.
    approvals: Vec<Reference>,
    data: Vec<data::Row>,
}

#[derive(Serialize)]
struct RefusedPrune {
    kustomization: Key,
    /// `Kind/namespace/name` or `Kind/name`.
    object: String,
    /// What finishes it, where Flux will not try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Suspended {
    kustomization: Key,
    releases: usize,
    owner: Option<String>,
    reason: Option<String>,
    suspended_at: Option<Timestamp>,
    until: Option<Timestamp>,
    overdue: bool,
    #[serde(skip)]
    pause: Pause,
}

impl Suspended {
    fn new(kustomization: &Key, releases: usize, pause: Pause) -> Self {
        let Pause { owner, reason, since: suspended_at, until, .. } = pause.clone();
        let overdue = pause.is_overdue(Timestamp::now());
        Self {
            kustomization: kustomization.clone(),
            releases,
            owner,
            reason,
            suspended_at,
            until,
            overdue,
            pause,
        }
    }

    fn row(&self) -> [String; 6] {
        let cell = |text: &Option<String>| clipped(text.as_deref().unwrap_or_default(), 80);
        let state = if self.overdue { " OVERDUE" } else { "" };
        [
            self.kustomization.to_string(),
            self.releases.to_string(),
            cell(&self.owner),
            self.suspended_at.map(|since| age(between(since, Timestamp::now()))).unwrap_or_default(),
            self.until.map(|until| format!("{until:.0}{state}")).unwrap_or_default(),
            cell(&self.reason),
        ]
    }
}

impl Applied {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, release: &Release, settings: &Settings) {
        self.all.insert(release.target());
        let Some(applier) = release.applier() else { return };
        let standing = Standing {
            is_prunable: !release.deleting && exemption(&release.labels, &release.annotations).is_none(),
            would_be_refused: settings.deletion_refusal(release).is_some(),
        };
        self.by_kustomization.entry(applier).or_default().insert(release.key(), standing);
    }
}

impl Report {
    /// With a filter, only the pauses that pass it.
    pub fn narrowed(mut self, filter: &PauseFilter) -> Self {
        self.suspended_kustomizations.retain(|it| filter.passes(Some(&it.pause)));
        if filter.is_given() {
            Self { suspended_kustomizations: self.suspended_kustomizations, ..Self::default() }
        } else {
            self
        }
    }

    pub fn lapses(&self) -> impl Iterator<Item = &Lapse> {
        self.data.iter().flat_map(|it| &it.lapse)
    }

    pub fn tables(&self) -> [String; 5] {
        let prunes = || {
            self.refused_prunes
                .iter()
                .map(|it| ([it.kustomization.to_string(), it.object.clone()], it.command.clone()))
        };
        let waiting = prunes().filter(|(_, command)| command.is_none()).map(|(row, _)| row);
        let dropped =
            prunes().filter_map(|([kustomization, object], command)| Some([kustomization, object, command?]));
        let suspended = self.suspended_kustomizations.iter().map(Suspended::row);
        [
            data::table(&self.data),
            output::table(["KUSTOMIZATION", "WAITS TO PRUNE"], waiting),
            output::table(["KUSTOMIZATION", "WILL NOT RETRY PRUNING", "TO FINISH IT"], dropped),
            output::table(
                ["SUSPENDED KUSTOMIZATION", "HELMRELEASES", "OWNER", "AGE", "UNTIL", "REASON"],
                suspended,
            ),
            output::table(["APPROVED FOR DELETION"], self.approvals.iter().map(|it| [it.to_string()])),
        ]
    }
}

/// What the listing covers.
struct Shown<'a> {
    world: &'a World,
    /// By owner: the data objects whose mark names it.
    marked_for: BTreeMap<Target, Vec<Target>>,
    applied: &'a Applied,
    scope: Option<&'a str>,
    has_selector: bool,
}

impl Shown<'_> {
    fn has(&self, target: &Target) -> bool {
        let namespace = if target.kind == Kind::Namespace { &target.key.name } else { &target.key.namespace };
        let applies_a_release =
            target.kind == Kind::Kustomization && self.applied.by_kustomization.contains_key(&target.key);
        applies_a_release || (!self.has_selector && self.scope.is_none_or(|name| name == namespace))
    }

    /// Where Flux has not named it, only what the guard would refuse counts.
    fn refused_prunes(&self, kustomization: &Kustomization) -> BTreeSet<Target> {
        let applied = self.applied.by_kustomization.get(&kustomization.key);
        let is_refused = |target: &&Target| {
            let is_named = kustomization.refusals.named.contains(target) && !kustomization.is_deleting();
            let is_blocked = || {
                self.world.is_guarded(target)
                    || self
                        .world
                        .marked(target)
                        .is_some_and(|it| !it.passes() && it.annotation(keys::BLOCKED_BY).is_some())
            };
            match target.kind {
                Kind::Release => applied
                    .and_then(|all| all.get(&target.key))
                    .is_some_and(|it| it.is_prunable && (is_named || it.would_be_refused)),
                _ => self.has(target) && (is_named || is_blocked()),
            }
        };
        let candidates = kustomization
            .targets
            .union(&kustomization.refusals.named)
            .filter(|it| kustomization.may_be_pruning(it));
        let mut targets: BTreeSet<Target> = candidates.filter(is_refused).cloned().collect();
        // Up to Flux 2.8, the next reconcile wipes the refusal too, and only the release is left to show it.
        if kustomization.spec.prune && kustomization.has_current_inventory() {
            let prunable = applied.into_iter().flatten().filter(|(_, standing)| standing.is_prunable);
            let is_its_own = |it: &Marked| {
                kustomization.spares(it.applier.as_deref(), it.exemption).is_none() && it.deleted_at.is_none()
            };
            let data = self.marked_for.get(&kustomization.target()).into_iter().flatten();
            let data =
                data.filter(|it| self.has(it) && self.world.marked(it).is_some_and(is_its_own)).cloned();
            let all = prunable.map(|(key, _)| Target::release(key.clone())).chain(data);
            targets.extend(all.filter(|it| !kustomization.targets.contains(it)));
        }
        targets
    }
}

pub async fn report(session: &Session, args: &Listing, scope: Option<&str>, applied: &Applied) -> Report {
    let (world, mut report) = (read(session, scope).await, Report::default());
    let mut marked_for = BTreeMap::<Target, Vec<Target>>::new();
    for (object, owner) in
        world.objects().into_iter().filter_map(|(object, it)| Some((object, it.node().owner()?)))
    {
        marked_for.entry(owner).or_default().push(object.clone());
    }
    let shown =
        Shown { world: &world, marked_for, applied, scope, has_selector: !args.selector.selects_all() };
    for (key, kustomization) in BTreeMap::from_iter(world.kustomizations().map(|it| (&it.key, it))) {
        let pause = kustomization.pause(&session.settings.owner_annotations);
        if let Some(pause) = pause.filter(|_| shown.has(&Target::kustomization(key.clone()))) {
            let releases = applied.by_kustomization.get(key).map_or(0, BTreeMap::len);
            report.suspended_kustomizations.push(Suspended::new(key, releases, pause));
        }
        for target in shown.refused_prunes(kustomization) {
            let command = (!kustomization.targets.contains(&target)).then(|| match target.kind {
                Kind::Release => guard_command("delete", &target.key),
                _ if world.is_guarded(&target) => {
                    annotate_command(&target, keys::DELETION_POLICY, "uninstall")
                        + " && "
                        + &delete_command(&target.reference())
                }
                _ => delete_command(&target.reference()),
            });
            let (object, command) = (target.entry(), command.map(|it| session.command(&it)));
            report.refused_prunes.push(RefusedPrune { kustomization: key.clone(), object, command });
        }
    }
    let all = world.targets().filter(|target| target.kind.is_a_holder());
    let approved = all.filter(|it| {
        shown.has(it) && world.marked(it).is_some_and(|it| it.is_approved() && it.deleted_at.is_none())
    });
    report.approvals = approved.collect::<BTreeSet<Target>>().iter().map(Target::reference).collect();
    // With protection off, no mark on data is enforced.
    if session.settings.protects() {
        report.data = data::rows(&world, &session.cover, scope, shown.has_selector.then_some(&applied.all));
    }
    report
}

/// Kustomizations are seldom in their releases' namespace, so all are read where that is allowed.
async fn read(session: &Session, scope: Option<&str>) -> World {
    let (cluster, mut found) = (&session.cluster, Vec::new());
    let mut add = |kustomization: Kustomization| found.push(kustomization.without_inventory());
    let mut result = cluster.each_kustomization(None, "", &mut add).await;
    if result.as_ref().is_err_and(|error| error.is_forbidden()) && scope.is_some() {
        result = cluster.each_kustomization(scope, "", &mut add).await;
    }
    if let Err(error) = result {
        output::note(&printable(&format!(
            "Refused prunes and suspended Kustomizations are not shown: {error}"
        )));
    }
    let settled = join_all(found.into_iter().map(|it| stakes::settled(session, it)));
    let (settled, Census { mut world, mut unread, .. }) = tokio::join!(settled, Census::take(session, scope));
    settled.into_iter().for_each(|kustomization| world.insert_kustomization(kustomization));
    // A tenant does not expect to see the cluster's.
    unread.retain(|plural, _| scope.is_none() || plural != Kind::Volume.plural());
    if !unread.is_empty() {
        let kinds = Vec::from_iter(unread.into_keys()).join(", ");
        output::note(&printable(&format!(
            "Data of these kinds is not shown, since they cannot be listed: {kinds}"
        )));
    }
    world
}
