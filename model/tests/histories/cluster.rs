//! One namespace and one Kustomization, with as much of Flux, Helm and admission as decides what becomes of a claim.
//! It knows when each claim was made and when each entry was typed, which the guard has to work out.

use std::collections::{BTreeMap, BTreeSet};

use guard_model::contents::{Contents, Rank, Rules};
use guard_model::manifest::Allowance;
use guard_model::object::{Kind, Target};
use guard_model::release::{Key, Release};
use guard_model::settings::{Feature, Settings};
use helmrelease::keys;
use serde_json::{Value, json};

use crate::sidecar::Sidecar;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chart {
    /// The claim `data`, whatever the release is called.
    pub has_claim: bool,
    /// The StatefulSet `db`, whose claim stays, and the Secret that it reads.
    pub has_set: bool,
}

/// What a holder approves.
#[derive(Clone, Default)]
pub struct Words {
    pub policy: Option<&'static str>,
    pub entries: BTreeSet<Target>,
}

#[derive(Clone, Default)]
pub struct Manifest {
    pub chart: Chart,
    pub words: Words,
}

pub type Git = BTreeMap<&'static str, Manifest>;

/// What is true of a claim.
#[derive(Default)]
struct Life {
    made_at: u32,
    /// The releases that have had it.
    owners: BTreeSet<Target>,
    /// A release's own words approved it, and went with that release.
    was_given_up: bool,
}

pub struct Cluster {
    pub objects: BTreeMap<Target, Value>,
    pub settings: Settings,
    installed: BTreeMap<Target, (Chart, Contents)>,
    words: BTreeMap<Target, Words>,
    /// By holder and what it names. An entry that came with its holder was typed at no known time.
    typed_at: BTreeMap<(Target, Target), u32>,
    /// By object: when two entries last named it at once. The copy of a spent entry is spent too.
    doubled_at: BTreeMap<Target, u32>,
    lives: BTreeMap<Target, Life>,
    clock: u32,
    sidecar: Sidecar,
}

pub fn release(name: &str) -> Target {
    Target::release(Key::new("apps", name))
}

pub fn claim(name: &str) -> Target {
    Kind::Claim.named(Key::new("apps", name))
}

pub fn kustomization() -> Target {
    Target::kustomization(Key::new("flux", "apps"))
}

pub fn namespace() -> Target {
    Target::namespace("apps")
}

fn stateful_set() -> Target {
    Kind::StatefulSet.named(Key::new("apps", "db"))
}

pub fn parsed<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn labels(controller: &str, owner: &Target) -> Value {
    let label = |name: &str| format!("{controller}.toolkit.fluxcd.io/{name}");
    json!({"metadata": {"labels": {label("name"): owner.key.name, label("namespace"): owner.key.namespace}}})
}

fn ready() -> Value {
    json!([{"type": "Ready", "status": "True"}])
}

impl Chart {
    fn objects(self) -> Vec<(Target, Value)> {
        let container = json!({"envFrom": [{"secretRef": {"name": "password"}}]});
        let set = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}}], "template": {"spec": {"containers": [container]}}});
        let claim = self.has_claim.then(|| (claim("data"), json!({})));
        claim.into_iter().chain(self.has_set.then(|| (stateful_set(), set))).collect()
    }
}

impl Default for Cluster {
    fn default() -> Self {
        let settings = Settings { features: vec![Feature::Protection], ..Settings::default() };
        let mut cluster = Self {
            objects: BTreeMap::new(),
            sidecar: Sidecar::new(&settings),
            settings,
            installed: BTreeMap::new(),
            words: BTreeMap::new(),
            typed_at: BTreeMap::new(),
            doubled_at: BTreeMap::new(),
            lives: BTreeMap::new(),
            clock: 0,
        };
        cluster.write(&namespace(), &json!({}));
        cluster.write(&kustomization(), &json!({"spec": {"prune": true}, "status": {"conditions": ready()}}));
        cluster
    }
}

/// The API server.
impl Cluster {
    /// A merge patch, which makes the object if it is not there.
    fn write(&mut self, target: &Target, patch: &Value) {
        self.clock += 1;
        let Key { namespace, name } = &target.key;
        let new = || json!({"metadata": {"namespace": namespace, "name": name, "uid": format!("uid-{:05}", self.clock)}});
        json_patch::merge(self.objects.entry(target.clone()).or_insert_with(new), patch);
        self.sidecar.see(target, self.objects.get(target));
    }

    fn remove(&mut self, target: &Target) -> Option<Value> {
        self.sidecar.see(target, None);
        self.objects.remove(target)
    }

    fn annotation(&self, target: &Target, key: &str) -> Option<&str> {
        self.objects.get(target)?["metadata"]["annotations"][key].as_str()
    }

    /// For a release, the policy's own rule. The others are the chart's CEL, which the scenarios run on the API server.
    pub fn admits(&self, target: &Target) -> bool {
        let (object, policy) = (&self.objects[target], self.annotation(target, keys::DELETION_POLICY));
        let uid = object["metadata"]["uid"].as_str().unwrap();
        let is_guarded = policy == Some("confirm")
            || self.annotation(target, keys::PROTECTED).is_some_and(|it| it.starts_with(uid));
        match (&target.kind, policy) {
            (Kind::Release, _) => self.settings.deletion_refusal(&parsed::<Release>(object)).is_none(),
            (_, Some("uninstall")) => self.annotation(target, keys::CONFIRMS).is_none(),
            (kind, _) => {
                self.annotation(target, keys::BLOCKED_BY).is_none() && !(is_guarded && kind.may_be_data())
            }
        }
    }

    /// False when that is refused.
    pub fn delete_claim(&mut self, claim: &Target) -> bool {
        if self.objects.contains_key(claim) && self.admits(claim) {
            assert!(self.is_approved(claim), "{claim} is destroyed, and nobody has approved that");
            self.remove(claim);
        }
        !self.objects.contains_key(claim)
    }

    pub fn restore(&mut self, claim: &Target) {
        if let Some(mut copy) = self.remove(claim) {
            copy["metadata"].as_object_mut().unwrap().remove("uid");
            self.write(claim, &copy);
            self.lives
                .entry(claim.clone())
                .and_modify(|life| (life.made_at, life.was_given_up) = (self.clock, false));
        }
    }

    pub fn settle(&mut self) {
        for _ in 0..100 {
            match (self.sidecar.next_write(), self.sidecar.finished.pop()) {
                (None, None) => return,
                (Some((target, patch)), _) => self.write(&target, &patch),
                (None, Some(claim)) => assert!(self.delete_claim(&claim), "the sidecar is refused {claim}"),
            }
        }
        panic!("the marks never settle");
    }

    pub fn restart_sidecar(&mut self) {
        self.sidecar = Sidecar::started(self);
    }
}

/// People.
impl Cluster {
    pub fn words_of(&self, holder: &Target) -> Words {
        self.words.get(holder).cloned().unwrap_or_default()
    }

    pub fn set_words(&mut self, holder: &Target, words: &Words) {
        let (entries, is_new) =
            (Vec::from_iter(words.entries.iter().map(Target::entry)), !self.objects.contains_key(holder));
        let is_an_orphan = words.policy == Some("orphan");
        let annotations = json!({
            keys::DELETION_POLICY: words.policy,
            keys::MAY_DESTROY: (!entries.is_empty()).then(|| entries.join(", ")),
            keys::SUSPENDED_BY: is_an_orphan.then_some("git"),
        });
        self.write(
            holder,
            &json!({"metadata": {"annotations": annotations}, "spec": {"suspend": is_an_orphan}}),
        );
        self.typed_at.retain(|(on, named), _| on != holder || words.entries.contains(named));
        for named in &words.entries {
            if self.typed_at.keys().any(|(on, other)| on != holder && other == named) {
                self.doubled_at.insert(named.clone(), self.clock);
            }
            self.typed_at.entry((holder.clone(), named.clone())).or_insert(if is_new {
                0
            } else {
                self.clock
            });
        }
        self.words.insert(holder.clone(), words.clone());
    }

    /// Whether a holder's present words give a claim up.
    fn approves(&self, holder: &Target, claim: &Target) -> bool {
        let life = &self.lives[claim];
        let is_about_it = |named: &Target| named == claim || life.owners.contains(named);
        let mut entries = self.typed_at.iter().filter(|((on, named), _)| on == holder && is_about_it(named));
        (holder.kind != Kind::Release || life.owners.contains(holder))
            && (self.words_of(holder).policy == Some("uninstall")
                || entries.any(|(_, at)| *at > life.made_at))
    }

    pub fn is_approved(&self, claim: &Target) -> bool {
        self.lives[claim].was_given_up || self.words.keys().any(|holder| self.approves(holder, claim))
    }

    /// Its Namespace has named it since it was made, and no other entry has meanwhile.
    pub fn is_freshly_named(&self, claim: &Target) -> bool {
        let since = self.lives[claim].made_at.max(self.doubled_at.get(claim).copied().unwrap_or_default());
        self.typed_at.get(&(namespace(), claim.clone())).is_some_and(|at| *at > since)
    }
}

/// Flux and Helm.
impl Cluster {
    pub fn reconcile(&mut self, git: &Git) {
        for (name, manifest) in git {
            self.set_words(&release(name), &manifest.words);
            let mut applied = labels("kustomize", &kustomization());
            applied["metadata"]["finalizers"] = json!([keys::FLUX_FINALIZER]);
            applied["metadata"]["generation"] = json!(1);
            self.write(&release(name), &applied);
        }
        self.list_releases();
        for (name, manifest) in git.iter().filter(|(_, manifest)| manifest.words.policy != Some("orphan")) {
            self.upgrade(&release(name), manifest.chart);
        }
        let is_dropped = |it: &&Target| it.kind == Kind::Release && !git.contains_key(it.key.name.as_str());
        for dropped in Vec::from_iter(self.objects.keys().filter(is_dropped).cloned()) {
            if self.admits(&dropped) {
                self.uninstall(&dropped);
                self.list_releases();
            }
        }
    }

    fn list_releases(&mut self) {
        let releases = self.objects.keys().filter(|it| it.kind == Kind::Release);
        let entry = |it: &Target| json!({"id": format!("apps_{}_helm.toolkit.fluxcd.io_HelmRelease", it.key.name), "v": "v2"});
        self.write(
            &kustomization(),
            &json!({"status": {"inventory": {"entries": Vec::from_iter(releases.map(entry))}}}),
        );
        self.settle();
    }

    pub fn contents(&self, release: &Release) -> Option<Contents> {
        self.installed.get(&release.target()).map(|(_, contents)| contents.clone())
    }

    pub fn lists_a_claim(&self) -> bool {
        self.installed.values().any(|(chart, _)| chart.has_claim)
    }

    fn render(chart: Chart) -> Contents {
        let document = |(object, spec): (Target, Value)| json!({"apiVersion": object.kind.api_version(), "kind": object.kind.name(), "metadata": {"name": object.key.name}, "spec": spec});
        let password = chart
            .has_set
            .then(|| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "password"}}));
        let manifest: String = chart
            .objects()
            .into_iter()
            .map(document)
            .chain(password)
            .map(|it| format!("---\n{it}\n"))
            .collect();
        let revision = parsed(&json!({"namespace": "apps", "info": {}, "manifest": manifest}));
        let (mut contents, rules) =
            (Contents::default(), Rules::of(&Release::default(), &Settings::default()));
        contents
            .add(&revision, Rank { deployed: Some(1), ..Rank::NEWEST }, &rules, &mut Allowance::default())
            .unwrap();
        contents
    }

    fn make_claim(&mut self, claim: &Target, owner: &Target) {
        if !self.objects.contains_key(claim) {
            self.write(claim, &json!({"spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}}));
            self.lives.insert(claim.clone(), Life { made_at: self.clock, ..Life::default() });
        }
        self.lives.entry(claim.clone()).and_modify(|life| {
            life.owners.insert(owner.clone());
            life.was_given_up = false;
        });
    }

    fn upgrade(&mut self, release: &Target, chart: Chart) {
        let before = self.installed.get(release).map(|(chart, _)| *chart);
        if before == Some(chart) {
            return;
        }
        self.installed.insert(release.clone(), (chart, Self::render(chart)));
        for (object, spec) in chart.objects() {
            self.make_claim(
                &if object.kind == Kind::Claim { object.clone() } else { claim("data-db-0") },
                release,
            );
            self.write(&object, &json!({"metadata": labels("helm", release)["metadata"], "spec": spec}));
        }
        let before = before.unwrap_or_default();
        if before.has_claim
            && !chart.has_claim
            && self.annotation(&claim("data"), "helm.sh/resource-policy").is_none()
        {
            assert!(self.delete_claim(&claim("data")), "an upgrade fails on a refusal");
        }
        if before.has_set && !chart.has_set {
            self.remove(&stateful_set());
        }
        let status = json!({"observedGeneration": 1, "storageNamespace": "apps", "conditions": ready(), "history": [{"name": release.key.name, "version": 1}]});
        self.write(release, &json!({"status": status}));
        let installed = parsed(&self.objects[release]);
        self.sidecar.read(&installed, &self.contents(&installed).unwrap());
        self.settle();
    }

    fn uninstall(&mut self, release: &Target) {
        self.write(release, &json!({"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}));
        self.settle();
        let (chart, _) = self.installed.remove(release).unwrap_or_default();
        if self.words_of(release).policy != Some("orphan") {
            assert!(
                !chart.has_claim || self.delete_claim(&claim("data")),
                "the uninstall of {release} is refused halfway"
            );
            if chart.has_set {
                self.remove(&stateful_set());
            }
            for claim in
                Vec::from_iter(self.lives.keys().filter(|claim| self.approves(release, claim)).cloned())
            {
                self.lives.entry(claim).and_modify(|life| life.was_given_up = true);
            }
        }
        self.remove(release);
        self.words.remove(release);
        self.typed_at.retain(|(on, _), _| on != release);
    }
}
