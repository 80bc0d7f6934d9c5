//! An admission request, as the rules see it.

use helmrelease::HelmRelease;
use helmrelease::identity::Naming;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub operation: Operation,
    pub user: User,
}

/// Deletion, generation and status are only ever read from the old object.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Create(HelmRelease),
    Update { old: HelmRelease, new: HelmRelease },
    Delete(HelmRelease),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// The program that writes, by its own word.
    pub field_manager: String,
}

/// Which Helm release the objects of a request name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Namings<'a> {
    pub old: Naming<'a>,
    /// Only its spec counts.
    pub new: Naming<'a>,
}

pub fn drops_flux_finalizer(old: &HelmRelease, new: &HelmRelease) -> bool {
    old.has_flux_finalizer() && !new.has_flux_finalizer()
}

impl User {
    /// The owner to suggest in a command.
    pub(crate) fn as_owner(&self) -> &str {
        if self.name.is_empty() { "YOUR-NAME" } else { &self.name }
    }

    pub(crate) fn is_namespace_controller(&self) -> bool {
        matches!(
            self.name.as_str(),
            "system:serviceaccount:kube-system:namespace-controller" | "system:kube-controller-manager"
        )
    }

    /// For a parent's chart, as whichever account that impersonates.
    pub(crate) fn is_helm_controller(&self) -> bool {
        self.field_manager == "helm-controller"
    }

    /// Flux applies as a ServiceAccount, its own or a tenant's. What it applies must be changed in Git.
    pub(crate) fn is_applier(&self) -> bool {
        self.name.strip_prefix("system:serviceaccount:").is_some_and(|name| !name.starts_with("kube-system:"))
    }
}
