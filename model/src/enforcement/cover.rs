//! Whether a refusal can be counted on, going by what the installs have published.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::{Selector, SelectorExt};
use serde::Serialize;

use super::{Fault, Fix, Mechanism, Rule, State, Test};
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::settings::{Feature, Settings, Undo};
use crate::timing::TEST_LASTS;

type Labels = BTreeMap<String, String>;

/// Every Namespace has it, so a selector that uses no other needs no right to read one.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone)]
pub struct Install {
    /// Its namespace, and the name that its objects begin with.
    pub key: Key,
    pub settings: Settings,
    /// The HelmRelease that made it, if one did.
    pub origin: Option<Key>,
    pub helm_release: Option<String>,
    pub test: Option<Test>,
}

#[derive(Default)]
pub struct Cover {
    pub installs: Vec<Install>,
    /// Why there may be more installs.
    pub unread: Option<String>,
    /// The namespace of an install whose cluster-scoped objects are there, and whose settings are not.
    pub lost: Option<String>,
    /// By Namespace, where a selector needs them and they could be read.
    pub labels: HashMap<String, Labels>,
    pub read_at: Timestamp,
}

/// Why a refusal cannot be counted on.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Lapse {
    #[serde(skip)]
    pub state: State,
    pub cause: String,
}

/// What refuses something.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Webhook,
    /// By the end of its name.
    Policy(&'static str),
}

impl Need {
    fn is(self, rule: &Rule) -> bool {
        match (self, rule.kind) {
            (Self::Webhook, Mechanism::ClusterAdmissionPolicy) => !rule.name.ends_with("-bookkeeping"),
            (Self::Policy(suffix), Mechanism::ValidatingAdmissionPolicy) => rule.name.ends_with(suffix),
            _ => false,
        }
    }
}

impl Lapse {
    fn new(state: State, cause: impl Into<String>) -> Self {
        Self { state, cause: cause.into() }
    }

    pub fn unmarked() -> Self {
        Self::new(State::Absent, "the sidecar has not marked it")
    }

    /// What a table has in place of "protected".
    pub fn word(&self) -> &'static str {
        if self.state == State::Unknown { "UNVERIFIED" } else { "UNENFORCED" }
    }
}

impl Install {
    /// Its last test, or why that says nothing.
    pub fn current(&self, now: Timestamp) -> Result<&Test, (State, Fault)> {
        let (state, cause, fix) = match &self.test {
            Some(test) if test.is_fresh(now) => return Ok(test),
            _ if self.settings.monitors => {
                (State::Monitoring, "the guard is in monitor mode".to_owned(), Fix::Enforce)
            }
            Some(test) => (
                State::Unknown,
                format!(
                    "no sidecar has tested admission since {:.0}, by this machine's clock",
                    test.tested_at
                ),
                Fix::Sidecar,
            ),
            None => (
                State::Unknown,
                "no sidecar has tested admission: it is off, a dry run, or has not started".to_owned(),
                Fix::Sidecar,
            ),
        };
        Err((state, Fault { cause, fix }))
    }

    /// Its state, and all that is wrong with it or with its sidecar.
    pub fn examine(&self, now: Timestamp) -> (State, Vec<Fault>) {
        let test = match self.current(now) {
            Ok(test) => test,
            Err((state, fault)) => return (state, vec![fault]),
        };
        let fault = |cause: String, fix: Fix| Fault { cause, fix };
        let mut faults = Vec::new();
        if !test.missing_rights.is_empty() {
            faults
                .push(fault(format!("the sidecar may not {}", test.missing_rights.join(", ")), Fix::Restore));
        }
        faults.extend(test.rules.iter().filter_map(|rule| rule.fault.clone()));
        if test.rules.is_empty() {
            faults.push(fault("its values turn every admission rule off".to_owned(), Fix::Enforce));
        }
        if Duration::from_secs(test.marks_behind_seconds) >= TEST_LASTS {
            let cause = format!("the sidecar has failed to write a mark for {} s", test.marks_behind_seconds);
            faults.push(fault(cause, Fix::Sidecar));
        }
        (test.state, faults)
    }
}

impl Cover {
    pub fn needs_labels(&self) -> bool {
        let rules = self.installs.iter().flat_map(|it| &it.test).flat_map(|it| &it.rules);
        self.installs.iter().any(|it| !it.settings.namespaces.selects_all())
            || rules.flat_map(|it| &it.namespace_selectors).any(|it| !goes_by_name(it))
    }

    /// Those that act in this namespace, or may.
    pub fn installs_for<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Install> {
        let labels = self.labels.get(namespace);
        self.installs
            .iter()
            .filter(move |it| labels.is_none_or(|labels| it.settings.namespaces.matches(labels)))
    }

    /// The settings of the install that keeps volumes, if one does.
    pub fn undo(&self) -> Option<&Undo> {
        self.installs.iter().map(|it| &it.settings).find(|it| it.has(Feature::Undo)).map(|it| &it.undo)
    }

    /// For a namespace that has no install.
    pub fn vacancy(&self, namespace: &str) -> Lapse {
        match (&self.unread, &self.lost) {
            (Some(cause), _) => Lapse::new(State::Unknown, cause),
            (None, Some(home)) => Lapse::new(
                State::Unknown,
                format!(
                    "the guard's sidecar and settings are gone from namespace {home}, and its rules may still refuse"
                ),
            ),
            _ if self.installs.is_empty() => Lapse::new(State::Absent, "the guard is not installed"),
            _ => Lapse::new(
                State::Absent,
                format!("policy.namespaceSelector leaves out namespace {namespace}"),
            ),
        }
    }

    /// For the refusal to delete an object of any kind but a release.
    pub fn of_object(&self, target: &Target) -> Option<Lapse> {
        let (suffix, namespace) = match target.kind {
            Kind::Namespace => ("-namespaces", &target.key.name),
            Kind::Kustomization => ("-kustomizations", &target.key.namespace),
            _ => ("-data", &target.key.namespace),
        };
        self.lapse(Need::Policy(suffix), namespace, &Labels::new())
    }

    /// For the refusal to delete a release. The API server itself refuses one that is protected or blocked.
    pub fn of_release(&self, release: &Release) -> Option<Lapse> {
        let by_webhook = self.of_edit(release)?;
        match release.is_protected() || release.blocked_by().is_some() {
            true => {
                self.lapse(Need::Policy("-releases"), &release.namespace, &labels_of(release)).map(|lapse| {
                    let has_protection =
                        self.installs_for(&release.namespace).any(|it| it.settings.protects());
                    if has_protection { lapse } else { by_webhook }
                })
            }
            false => Some(by_webhook),
        }
    }

    /// For the refusal to reinstall a release.
    pub fn of_edit(&self, release: &Release) -> Option<Lapse> {
        self.lapse(Need::Webhook, &release.namespace, &labels_of(release))
    }

    /// Any install will do: shards share one policy.
    fn lapse(&self, need: Need, namespace: &str, labels: &Labels) -> Option<Lapse> {
        let mut lapses = Vec::new();
        for install in self.installs_for(namespace) {
            match install.current(self.read_at).map(|test| test.rules.iter().find(|rule| need.is(rule))) {
                Ok(Some(rule)) => lapses.push(self.lapse_of(rule, namespace, labels)?),
                Ok(None) => {}
                Err((state, fault)) => lapses.push(Lapse::new(state, fault.cause)),
            }
        }
        let is_off = match need {
            Need::Webhook => "policy.enabled is false",
            Need::Policy(_) => "protection.enabled is false",
        };
        Some(lapses.into_iter().max_by_key(|it| it.state).unwrap_or_else(|| {
            match self.installs_for(namespace).next() {
                Some(_) => Lapse::new(State::Absent, is_off),
                None => self.vacancy(namespace),
            }
        }))
    }

    fn lapse_of(&self, rule: &Rule, namespace: &str, labels: &Labels) -> Option<Lapse> {
        if !rule.state.is_on() {
            return Some(Lapse::new(
                rule.state,
                rule.fault.as_ref().map_or(rule.state.name(), |it| &it.cause),
            ));
        }
        let leaves_out = |what: &str| {
            Some(Lapse::new(State::Absent, format!("{:?} {} leaves out {what}", rule.kind, rule.name)))
        };
        let by_name = Labels::from([(NAME_LABEL.to_owned(), namespace.to_owned())]);
        // A selector of namespaces leaves out nothing that is cluster-scoped.
        for selector in rule.namespace_selectors.iter().filter(|_| !namespace.is_empty()) {
            match self.labels.get(namespace).or(goes_by_name(selector).then_some(&by_name)) {
                Some(labels) if selects(selector, labels) => {}
                Some(_) => return leaves_out(&format!("namespace {namespace}")),
                None => {
                    let cause = format!(
                        "the guard goes by the labels of Namespace {namespace}, which you may not read"
                    );
                    return Some(Lapse::new(State::Unknown, cause));
                }
            }
        }
        match rule.object_selectors.iter().all(|it| selects(it, labels)) {
            true => None,
            false => leaves_out("objects with its labels"),
        }
    }
}

fn labels_of(release: &Release) -> Labels {
    release.labels.clone().into_iter().collect()
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|it| it.matches(labels))
}

fn goes_by_name(selector: &LabelSelector) -> bool {
    let of_expressions = selector.match_expressions.iter().flatten().map(|it| &it.key);
    selector.match_labels.iter().flat_map(Labels::keys).chain(of_expressions).all(|key| key == NAME_LABEL)
}
