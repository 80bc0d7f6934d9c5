//! `in-use`: the ServiceAccount, bindings, roles and kubeconfig that an uninstall runs with.
//! Holding one delays a revocation, so every rule here errs towards letting go.

use std::time::Duration;

use jiff::Timestamp;

use super::{prunes, shared};
use crate::clock::after;
use crate::object::{Credential, Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::world::releases::Link;
use crate::world::{View, World};

/// How long a deleted credential waits for its release's DELETE, which a parent chart sends later.
/// The deletion time is rounded down, and a revocation may take ten seconds in all.
pub const GRACE: Duration = Duration::from_secs(7);

pub enum Hold<'a> {
    /// `None` leaves it to another shard.
    Live(Option<bool>),
    /// It has been deleted, and stays until then at most.
    Until(Timestamp),
    Over,
    /// None of these, who use it, is going.
    Revoked(Vec<&'a Release>),
    /// It goes, though these are not uninstalled yet.
    TimedOut(Vec<&'a Release>),
}

/// The releases, of every shard, whose uninstall needs it.
pub fn users<'a>(target: &Target, current: &Marked, view: &View<'a>) -> Vec<&'a Release> {
    let as_account = |key: &Key| {
        let by_default = (key.name == view.settings.default_account).then(|| Key::new(&key.namespace, ""));
        by_default.into_iter().chain([key.clone()]).map(Link::Account)
    };
    let links: Vec<Link> = match target.kind {
        // Whoever made it by hand replaces it by deleting and creating, which a finalizer would turn into a deletion.
        _ if !current.is_managed => Vec::new(),
        Kind::Credential(Credential::Secret) => vec![Link::KubeconfigSecret(target.key.clone())],
        Kind::Credential(Credential::ConfigMap) => vec![Link::KubeconfigConfigMap(target.key.clone())],
        Kind::Credential(Credential::ServiceAccount) => as_account(&target.key).collect(),
        _ => view.world.grants.accounts_behind(target).into_iter().flat_map(as_account).collect(),
    };
    // Helm waits for a chart's objects to go, so one cannot be held for the very uninstall that deletes it.
    let owners: Vec<&String> = providers(view.world, current).map(|it| &it.uid).collect();
    let users = links.iter().flat_map(|link| view.world.releases.with(link));
    users.filter(|release| release.has_uninstall_ahead() && !owners.contains(&&release.uid)).collect()
}

/// The release whose chart made it, and that one's ancestors.
fn providers<'a>(world: &'a World, current: &Marked) -> impl Iterator<Item = &'a Release> + use<'a> {
    let origin = current.origin.as_ref().and_then(|key| world.releases.get(key));
    origin.into_iter().flat_map(|it| world.releases.lineage(it))
}

pub fn hold<'a>(target: &Target, current: &Marked, view: &View<'a>) -> Hold<'a> {
    let mut users = users(target, current, view);
    let Some(deleted_at) = current.deleted_at else {
        return Hold::Live(shared::wanted(view.settings, users.into_iter()));
    };
    let timeout = after(deleted_at, view.settings.credential_timeout);
    let grace = after(deleted_at, GRACE).min(timeout);
    // An uninstall that waits for it would hang. It waits for its own children anyway, so those may go on using it.
    let waiting = providers(view.world, current).take_while(|it| it.deleting).last();
    if let Some(waiting) = waiting.filter(|_| view.now >= grace) {
        users.retain(|user| view.world.releases.lineage(user).any(|it| it.uid == waiting.uid));
    }
    // A long prune can outlast the grace before it says that it was refused a release.
    let pruner = current
        .applier
        .as_deref()
        .filter(|key| view.world.kustomization(key).is_some_and(|it| it.is_applying()));
    let may_be_refused = |it: &Release| {
        pruner.is_some() && it.applier().as_ref() == pruner && view.settings.deletion_refusal(it).is_some()
    };
    let going: Vec<&Release> =
        users.iter().copied().filter(|it| is_going(view.world, it) || may_be_refused(it)).collect();
    match (users.is_empty(), going.is_empty()) {
        (true, _) => Hold::Over,
        _ if view.now < grace => Hold::Until(grace),
        (_, true) if view.now < timeout => Hold::Revoked(users),
        (_, true) => Hold::Over,
        _ if view.now < timeout => Hold::Until(timeout),
        _ => Hold::TimedOut(going),
    }
}

/// It or an ancestor is being deleted, or would be but for a refusal.
pub fn is_going(world: &World, release: &Release) -> bool {
    world.releases.lineage(release).any(|release| release.deleting || prunes::is_pending(world, release))
}
