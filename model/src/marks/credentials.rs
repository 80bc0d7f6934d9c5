//! `in-use`: the ServiceAccount, bindings, roles and kubeconfig that an uninstall runs with.
//! Holding one delays a revocation, so every rule here errs towards letting go.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::{RoleRef, Subject};
use serde::Deserialize;

use super::{prunes, shared};
use crate::clock::after;
use crate::object::{Credential, Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::stakes::index::Link;
use crate::stakes::{View, World};

/// How long a deleted credential waits for its release's DELETE, which a parent chart sends later.
/// The deletion time is rounded down, and a revocation may take ten seconds in all.
pub const GRACE: Duration = Duration::from_secs(7);

/// A RoleBinding or ClusterRoleBinding, less its metadata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub subjects: Option<Vec<Subject>>,
    pub role_ref: RoleRef,
}

struct Grant {
    role: Target,
    accounts: Vec<Key>,
    /// It names a Group, or a User that is not Flux's.
    reaches_people: bool,
}

/// Who is bound to what.
#[derive(Default)]
pub struct Grants {
    by_binding: HashMap<Target, Grant>,
    /// For a ServiceAccount or a role: the bindings that name it.
    naming: HashMap<Target, BTreeSet<Target>>,
}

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

impl Grant {
    fn of(target: &Target, binding: Binding) -> Self {
        let (own_namespace, subjects) = (&target.key.namespace, binding.subjects.unwrap_or_default());
        let is_flux = |subject: &Subject| {
            let namespace =
                subject.name.strip_prefix("gotk:").and_then(|rest| rest.strip_suffix(":reconciler"));
            subject.kind == "User" && namespace.is_some_and(|namespace| !namespace.contains(':'))
        };
        let (accounts, others): (Vec<Subject>, Vec<Subject>) =
            subjects.into_iter().partition(|subject| subject.kind == "ServiceAccount");
        let account = |subject: &Subject| {
            Key::new(
                subject.namespace.as_ref().filter(|it| !it.is_empty()).unwrap_or(own_namespace),
                &subject.name,
            )
        };
        Self {
            role: match binding.role_ref.kind.as_str() {
                "Role" => Credential::Role.named(Key::new(own_namespace, &binding.role_ref.name)),
                _ => Credential::ClusterRole.named(Key::new("", &binding.role_ref.name)),
            },
            accounts: accounts.iter().map(account).collect(),
            reaches_people: !others.iter().all(is_flux),
        }
    }

    fn named(&self) -> impl Iterator<Item = Target> {
        let accounts = self.accounts.iter().map(|key| Credential::ServiceAccount.named(key.clone()));
        accounts.chain([self.role.clone()])
    }
}

impl Grants {
    /// Returns the roles that it names, or named before.
    pub fn set(&mut self, target: &Target, binding: Option<Binding>) -> Vec<Target> {
        let before = self.by_binding.remove(target);
        for named in before.iter().flat_map(Grant::named) {
            if self
                .naming
                .get_mut(&named)
                .is_some_and(|bindings| bindings.remove(target) && bindings.is_empty())
            {
                self.naming.remove(&named);
            }
        }
        let now = binding.map(|binding| Grant::of(target, binding));
        for named in now.iter().flat_map(Grant::named) {
            self.naming.entry(named).or_default().insert(target.clone());
        }
        let roles = before.iter().chain(&now).map(|grant| grant.role.clone()).collect();
        self.by_binding.extend(now.map(|grant| (target.clone(), grant)));
        roles
    }

    fn bindings_of(&self, named: &Target) -> impl Iterator<Item = (&Target, &Grant)> + use<'_> {
        self.naming
            .get(named)
            .into_iter()
            .flatten()
            .filter_map(|target| self.by_binding.get_key_value(target))
    }

    /// The accounts that would lose a right with this binding or role. None, if people would too.
    fn accounts_behind(&self, target: &Target) -> BTreeSet<&Key> {
        let grants: Vec<&Grant> = match matches!(target.kind, Kind::Credential(kind) if kind.is_binding()) {
            true => self.by_binding.get(target).into_iter().collect(),
            false => self.bindings_of(target).map(|(_, grant)| grant).collect(),
        };
        match grants.iter().any(|grant| grant.reaches_people) {
            true => BTreeSet::new(),
            false => grants.into_iter().flat_map(|grant| &grant.accounts).collect(),
        }
    }
}

/// The credentials that a release may be using.
pub fn of(release: &Release, grants: &Grants, view: &View<'_>) -> Vec<Target> {
    let mut targets = Vec::new();
    for link in Link::all_of(release) {
        match link {
            Link::KubeconfigSecret(key) => targets.push(Credential::Secret.named(key)),
            Link::KubeconfigConfigMap(key) => targets.push(Credential::ConfigMap.named(key)),
            Link::Account(mut key) if !(key.name.is_empty() && view.settings.default_account.is_empty()) => {
                if key.name.is_empty() {
                    key.name.clone_from(&view.settings.default_account);
                }
                let account = Credential::ServiceAccount.named(key);
                let bindings = grants.bindings_of(&account);
                targets.extend(bindings.flat_map(|(binding, grant)| [binding.clone(), grant.role.clone()]));
                targets.push(account);
            }
            _ => {}
        }
    }
    targets
}

/// The releases, of every shard, whose uninstall needs it.
pub fn users<'a>(target: &Target, current: &Marked, grants: &Grants, view: &View<'a>) -> Vec<&'a Release> {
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
        _ => grants.accounts_behind(target).into_iter().flat_map(as_account).collect(),
    };
    // Helm waits for a chart's objects to go, so one cannot be held for the very uninstall that deletes it.
    let owners: Vec<&String> = providers(view.world, current).map(|it| &it.uid).collect();
    let users = links.iter().flat_map(|link| view.world.index.with(link));
    users.filter(|release| release.has_uninstall_ahead() && !owners.contains(&&release.uid)).collect()
}

/// The release whose chart made it, and that one's ancestors.
fn providers<'a>(world: &'a World, current: &Marked) -> impl Iterator<Item = &'a Release> + use<'a> {
    let origin = current.origin.as_ref().and_then(|key| world.index.get(key));
    origin.into_iter().flat_map(|it| world.index.lineage(it))
}

pub fn hold<'a>(target: &Target, current: &Marked, grants: &Grants, view: &View<'a>) -> Hold<'a> {
    let mut users = users(target, current, grants, view);
    let Some(deleted_at) = current.deleted_at else {
        return Hold::Live(shared::wanted(view.settings, users.into_iter()));
    };
    let timeout = after(deleted_at, view.settings.credential_timeout);
    let grace = after(deleted_at, GRACE).min(timeout);
    // An uninstall that waits for it would hang. It waits for its own children anyway, so those may go on using it.
    let waiting = providers(view.world, current).take_while(|it| it.deleting).last();
    if let Some(waiting) = waiting.filter(|_| view.now >= grace) {
        users.retain(|user| view.world.index.lineage(user).any(|it| it.uid == waiting.uid));
    }
    // A long prune can outlast the grace before it says that it was refused a release.
    let pruner = current
        .applier
        .as_deref()
        .filter(|key| view.world.kustomizations.get(key).is_some_and(|it| it.is_applying()));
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
    world.index.lineage(release).any(|release| release.deleting || prunes::is_pending(world, release))
}
