//! Which ServiceAccounts are bound to which roles.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::api::rbac::v1::{RoleRef, Subject};
use serde::Deserialize;

use super::table::{Journal, Links, Table};
use crate::object::{Credential, Kind, Target};
use crate::release::Key;

/// A RoleBinding or ClusterRoleBinding, less its metadata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub subjects: Option<Vec<Subject>>,
    pub role_ref: RoleRef,
}

#[derive(PartialEq)]
struct Grant {
    role: Target,
    accounts: Vec<Key>,
    /// It names a Group, or a User that is not Flux's.
    reaches_people: bool,
}

pub struct Grants {
    by_binding: Table<Target, Grant>,
    by_role: Links<Target, Target>,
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
}

impl Grants {
    pub(super) fn new(journal: &Rc<Journal>) -> Self {
        Self { by_binding: Table::new(journal, Grant::eq), by_role: Links::new(journal) }
    }

    pub fn set(&mut self, target: &Target, binding: Option<Binding>) {
        let grant = binding.map(|binding| Grant::of(target, binding));
        let role = grant.as_ref().map(|grant| grant.role.clone());
        let before = self.by_binding.set(target.clone(), grant);
        self.by_role.relink(target, before.map(|grant| grant.role), role);
    }

    /// The accounts that would lose a right with this binding or role. None, if people would too.
    pub fn accounts_behind(&self, target: &Target) -> BTreeSet<&Key> {
        let bindings = match target.kind {
            Kind::Credential(kind) if kind.is_binding() => std::slice::from_ref(target),
            _ => self.by_role.of(target),
        };
        let grants: Vec<&Grant> =
            bindings.iter().filter_map(|binding| self.by_binding.get(binding)).collect();
        match grants.iter().any(|grant| grant.reaches_people) {
            true => BTreeSet::new(),
            false => grants.into_iter().flat_map(|grant| &grant.accounts).collect(),
        }
    }
}
