//! A model check of a prune with credentials and order. It runs the real marks and the real refusals in every
//! interleaving with a model of Flux, for every way that three releases can depend on and own each other.

use std::collections::HashSet;
use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;
use serde_json::json;

use super::credentials::{self, GRACE, Hold};
use super::{Mark, protection, prunes};
use crate::contents::summary::Summary;
use crate::kustomization::Kustomization;
use crate::object::{Credential, Marked};
use crate::release::tests::read;
use crate::release::{Key, Release};
use crate::settings::{Feature, Settings};
use crate::world::View;

const N: usize = 3;

struct Shape {
    depends_on: [[bool; N]; N],
    parent: [Option<usize>; N],
    /// The rule to leave out, to see the check fail.
    without: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Life {
    Live,
    Deleting,
    /// Its uninstall was refused on a child, and Flux sleeps until it is asked.
    Failing,
    Gone,
}

/// All three impersonate one account, which Git holds beside the releases that have no parent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    releases: [Life; N],
    needed: [bool; N],
    account: Life,
    /// The Kustomization has been asked to reconcile. Its retry interval never comes.
    is_asked: bool,
    refused: [bool; N],
}

fn key(index: usize) -> Key {
    Key::new("apps", &format!("r{index}"))
}

impl World {
    fn release(&self, index: usize, shape: &Shape) -> Release {
        let life = self.releases[index];
        let labels = match shape.parent[index] {
            Some(parent) => {
                json!({keys::ORIGIN_NAMESPACE_LABEL: "apps", keys::ORIGIN_NAME_LABEL: key(parent).name})
            }
            None => {
                json!({"kustomize.toolkit.fluxcd.io/namespace": "apps", "kustomize.toolkit.fluxcd.io/name": "git"})
            }
        };
        let depends_on: Vec<Key> = (0..N).filter(|other| shape.depends_on[index][*other]).map(key).collect();
        let failure = (life == Life::Failing).then(|| json!({"type": "Ready", "reason": "UninstallFailed"}));
        read(json!({
            "metadata": {
                "name": key(index).name, "uid": key(index).name, "labels": labels, "finalizers": [keys::FLUX_FINALIZER],
                "deletionTimestamp": (life != Life::Live).then_some("2020-01-01T00:00:00Z"),
                "annotations": if self.needed[index] { json!({keys::NEEDED_BY: "some"}) } else { json!({}) },
            },
            "spec": {"serviceAccountName": "deployer", "dependsOn": depends_on},
            "status": {"history": [{"name": key(index).name}], "conditions": Vec::from_iter(failure)},
        }))
    }

    fn kustomization(&self) -> Kustomization {
        let refused = || (0..N).filter(|it| self.refused[*it]).map(key);
        let message: String =
            refused().map(|key| format!("HelmRelease/{key} delete failed: helmrelease-guard; ")).collect();
        let ids = refused().map(
            |key| json!({"id": format!("apps_{}_helm.toolkit.fluxcd.io_HelmRelease", key.name), "v": "v2"}),
        );
        let status = json!({
            "conditions": [{"type": "Ready", "status": "False", "reason": "PruneFailed", "message": message}],
            "inventory": {"entries": ids.collect::<Vec<_>>()},
        });
        serde_json::from_value(json!({"metadata": {"namespace": "apps", "name": "git"}, "spec": {"prune": true}, "status": status})).unwrap()
    }

    /// DELETE, as admission answers it.
    fn delete(&mut self, index: usize, shape: &Shape) -> bool {
        let refusal = Settings::default().deletion_refusal(&self.release(index, shape));
        if self.releases[index] == Life::Live && refusal.is_none() {
            self.releases[index] = Life::Deleting;
        }
        self.releases[index] != Life::Live
    }

    /// The sidecar's possible writes. Any of them may be late.
    fn sidecar(&self, shape: &Shape) -> Vec<Self> {
        let present = || (0..N).filter(|index| self.releases[*index] != Life::Gone);
        let mut world = crate::world::World::default();
        for it in present() {
            let children = (0..N).filter(|child| shape.parent[*child] == Some(it)).map(key).collect();
            world.releases.insert(self.release(it, shape));
            world.set_summary(
                &key(it).name,
                Some(&Summary { release: key(it), children, ..Summary::default() }),
            );
        }
        let git = self.kustomization();
        if shape.without != "refused prunes" {
            world.insert_kustomization(git.clone());
        }
        let features = vec![Feature::Protection, Feature::Ordering, Feature::Credentials];
        let settings = Settings { features, credential_timeout: Duration::MAX, ..Settings::default() };
        let deleted_at = Timestamp::UNIX_EPOCH;
        let view = View { world: &world, settings: &settings, now: deleted_at + GRACE };

        let mut next = Vec::new();
        let mut write = |change: &dyn Fn(&mut Self)| {
            let mut world = self.clone();
            change(&mut world);
            next.push(world);
        };
        for it in present() {
            let release = world.releases.get(&key(it)).unwrap();
            let is_needed = match shape.without {
                "cycles" => world.releases.dependents(key(it)).next().is_some(),
                "order" => false,
                _ => protection::on_release(release, &view).0.annotations[&Mark::NeededBy].is_some(),
            };
            write(&|world| world.needed[it] = is_needed && !release.deleting);
            if !prunes::due_for_uninstall(release, &view).is_empty() && shape.without != "requests" {
                write(&|world| world.releases[it] = Life::Deleting);
            }
        }
        if !prunes::due_for_kustomization(&git, &view).is_empty() && shape.without != "requests" {
            write(&|world| world.is_asked = true);
        }
        let account = (
            Credential::ServiceAccount.named(Key::new("apps", "deployer")),
            Marked { deleted_at: Some(deleted_at), is_managed: true, ..Marked::default() },
        );
        let is_over =
            matches!(credentials::hold(&account.0, &account.1, &view), Hold::Over | Hold::Revoked(_))
                || shape.without == "credentials";
        if self.account == Life::Deleting && is_over {
            write(&|world| world.account = Life::Gone);
        }
        next
    }

    fn flux(&self, shape: &Shape) -> Result<Vec<Self>, &'static str> {
        let mut next = Vec::new();
        if self.is_asked {
            let mut world = Self { is_asked: false, ..self.clone() };
            for it in (0..N).filter(|it| shape.parent[*it].is_none()) {
                world.refused[it] = !world.delete(it, shape);
            }
            world.account = if self.account == Life::Live { Life::Deleting } else { self.account };
            next.push(world);
        }
        for it in (0..N).filter(|it| self.releases[*it] == Life::Deleting) {
            if self.account == Life::Gone {
                return Err("an uninstall has lost its account");
            }
            let (mut world, children) =
                (self.clone(), (0..N).filter(|child| shape.parent[*child] == Some(it)));
            if children.clone().filter(|child| !world.delete(*child, shape)).count() > 0 {
                world.releases[it] = Life::Failing;
            } else if children.into_iter().all(|child| self.releases[child] == Life::Gone) {
                world.releases[it] = Life::Gone;
                let is_early =
                    |other: usize| shape.depends_on[other][it] && world.releases[other] != Life::Gone;
                if shape.has_an_order() && (0..N).any(is_early) {
                    return Err("a release went before its dependent");
                }
            }
            next.push(world);
        }
        Ok(next)
    }
}

impl Shape {
    fn is_within(&self, index: usize, ancestor: usize) -> bool {
        std::iter::successors(Some(index), |it| self.parent[*it]).any(|it| it == ancestor)
    }

    /// Some sequence of whole uninstalls has every dependent first. It is found by trying them all.
    fn has_an_order(&self) -> bool {
        if (0..N).any(|it| self.depends_on[it][it]) {
            return false;
        }
        let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let pairs = || (0..N).flat_map(|a| (0..N).map(move |b| (a, b))).filter(|(a, b)| a != b);
        orders.iter().any(|place: &[usize; N]| {
            pairs().all(|(a, b)| {
                let is_sound = !(self.depends_on[a][b] || self.is_within(a, b)) || place[a] < place[b];
                // Nothing else may go in the middle of a parent's uninstall.
                let is_between =
                    |c: usize| place[a] < place[c] && place[c] < place[b] && !self.is_within(c, b);
                is_sound && !(self.is_within(a, b) && ((0..N).any(is_between) || self.depends_on[a][b]))
            })
        })
    }

    /// Returns how many states it has seen.
    fn check(&self) -> Result<usize, &'static str> {
        let mut start = World {
            releases: [Life::Live; N],
            needed: [false; N],
            account: Life::Live,
            is_asked: false,
            refused: [false; N],
        };
        while let Some(marked) = start.sidecar(self).into_iter().find(|world| *world != start) {
            start = marked;
        }
        let (mut seen, mut next) = (HashSet::new(), vec![World { is_asked: true, ..start }]);
        while let Some(world) = next.pop() {
            if seen.insert(world.clone()) {
                let mut steps = [world.sidecar(self), world.flux(self)?].concat();
                steps.retain(|step| *step != world);
                if steps.is_empty() && (world.releases != [Life::Gone; N] || world.account != Life::Gone) {
                    return Err("a wedge");
                }
                next.extend(steps);
            }
        }
        Ok(seen.len())
    }
}

fn check_all(without: &'static str) -> Result<usize, &'static str> {
    let families =
        [[None, None, None], [None, Some(0), None], [None, Some(0), Some(0)], [None, Some(0), Some(1)]];
    let shapes = families.into_iter().flat_map(|parent| {
        (0..1 << (N * N)).map(move |bits: usize| {
            let depends_on = std::array::from_fn(|a| std::array::from_fn(|b| bits >> (a * N + b) & 1 == 1));
            Shape { depends_on, parent, without }
        })
    });
    // One release that depends on itself shows as much as three.
    shapes.filter(|shape| !shape.depends_on[1][1] && !shape.depends_on[2][2]).map(|shape| shape.check()).sum()
}

#[test]
fn every_prune_ends_in_order_with_its_credentials_whatever_the_cycles() {
    println!("{} states", check_all("").unwrap());
}

#[test]
fn each_rule_is_needed() {
    assert_eq!(check_all("cycles"), Err("a wedge"));
    assert_eq!(check_all("requests"), Err("a wedge"));
    assert_eq!(check_all("order"), Err("a release went before its dependent"));
    assert_eq!(check_all("credentials"), Err("an uninstall has lost its account"));
    assert_eq!(check_all("refused prunes"), Err("an uninstall has lost its account"));
}
