//! One side's Git: the parts of a history as manifests, and commits of them.

use std::collections::BTreeMap;

use rig::git::Git;

use super::history::{History, Holder, Removal, Shape};
use crate::support::*;

/// Innermost first. A part has the same name on both sides, as its object has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Db,
    Successor,
    Operator,
    Holder,
    Account,
    Binding,
    Target,
    Home,
    /// The Kustomization at the top, which is in no repository.
    Root,
}

use Part::*;

/// What a holder applies.
pub const HELD: [Part; 3] = [Db, Successor, Operator];

/// The parts in one commit, each with a patch of its manifest.
pub type Commit = BTreeMap<Part, Value>;

pub struct Repository<'a> {
    rig: &'a Rig,
    pub shape: Shape,
    pub home: String,
    pub target: String,
    root: Git<'a>,
    child: Option<Git<'a>>,
    pub head: Commit,
    /// By the path of its Kustomization.
    pub revisions: BTreeMap<String, String>,
}

pub fn without(commit: &Commit, removal: Removal) -> Commit {
    let removed: &[Part] = match removal {
        Removal::Db | Removal::Rename => &[Db],
        Removal::Operator => &[Operator],
        Removal::Releases => &[Db, Successor, Operator, Account, Binding],
        Removal::Holder => &[Db, Successor, Operator, Account, Binding, Part::Holder],
        Removal::Everything => return Commit::new(),
        Removal::Namespace => &[],
    };
    let mut after = commit.clone();
    after.retain(|part, _| !removed.contains(part));
    after.extend((removal == Removal::Rename).then(|| (Successor, json!({}))));
    after
}

impl<'a> Repository<'a> {
    pub async fn new(rig: &'a Rig, history: &History) -> Result<Self> {
        let (shape, retrying) = (history.shape, json!({"spec": {"retryInterval": "3s"}}));
        let home = format!("{}-{}-home", rig.namespace, history.index);
        let target = if shape.installs_elsewhere { home.replace("home", "target") } else { home.clone() };
        let child = match shape.holder {
            Holder::ChildKustomization => Some(rig.child_git(retrying.clone(), &[]).await?),
            _ => None,
        };
        let root = rig.git_with(retrying).await?;
        Ok(Self { rig, shape, home, target, root, child, head: Commit::new(), revisions: BTreeMap::new() })
    }

    /// Every part that the shape allows.
    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let shape = self.shape;
        [Db, Successor, Operator, Part::Holder, Account, Binding, Target, Home, Root].into_iter().filter(
            move |part| match part {
                Operator => shape.has_operator,
                Part::Holder => shape.holder != Holder::Root,
                Account | Binding => shape.has_account,
                Target => shape.installs_elsewhere,
                Db | Successor | Home | Root => true,
            },
        )
    }

    pub fn first_commit(&self) -> Commit {
        self.parts().filter(|part| ![Successor, Root].contains(part)).map(|part| (part, json!({}))).collect()
    }

    pub fn manifest(&self, part: Part) -> Value {
        let namespace = |name: &str| {
            merged(object("v1", "Namespace", "", name), &json!({"metadata": {"labels": self.rig.labels()}}))
        };
        let release = |name: &str, patch: Value| {
            let common =
                json!({"metadata": {"namespace": self.home}, "spec": {"uninstall": {"disableWait": true}}});
            self.rig.manifest(name, merged(common, &patch))
        };
        let [account, binding] = account(&self.home, "deployer");
        match (part, &self.child) {
            (Db, _) => release("db", self.database()),
            (Successor, _) => release("successor", self.database()),
            (Operator, _) => release("operator", stateless()),
            (Part::Holder, Some(child)) => child.kustomization.clone(),
            (Part::Holder, None) => {
                let retries = u8::from(self.shape.holder == Holder::Umbrella { remediates: true });
                let remediation = (retries > 0).then(|| json!({"retries": retries}));
                release(
                    "umbrella",
                    all([stateless(), json!({"spec": {"upgrade": {"remediation": remediation}}})]),
                )
            }
            (Account, _) => account,
            (Binding, _) => binding,
            (Target, _) => namespace(&self.target),
            (Home, _) => namespace(&self.home),
            (Root, _) => self.root.kustomization.clone(),
        }
    }

    fn database(&self) -> Value {
        let (shape, target) = (self.shape, &self.target);
        let spec = json!({"spec": {
            "releaseName": "db", "targetNamespace": target, "storageNamespace": target,
            "dependsOn": shape.has_operator.then(|| json!([{"name": "operator"}])),
            "values": {"volume": shape.has_data},
        }});
        all([spec, if shape.has_account { impersonating("deployer") } else { json!({}) }])
    }

    /// The part whose object has this name.
    pub fn part_named(&self, name: &str) -> Option<Part> {
        self.parts().find(|part| self.manifest(*part)["metadata"]["name"] == name)
    }

    /// Returns when Flux has tried the root. A child repository that is dropped keeps its content.
    pub async fn commit(&mut self, commit: Commit) -> Result<()> {
        let is_held = |part: &Part| self.shape.holder != Holder::Root && HELD.contains(part);
        let patched = |(part, patch): (&Part, &Value)| merged(self.manifest(*part), patch);
        let held: Vec<Value> = commit.iter().filter(|(part, _)| is_held(part)).map(patched).collect();
        let mut top: Vec<Value> = commit.iter().filter(|(part, _)| !is_held(part)).map(patched).collect();
        if let Some(umbrella) = top.iter_mut().find(|object| object["metadata"]["name"] == "umbrella") {
            umbrella["spec"]["values"]["objects"] = json!(held);
        }
        self.root.push(&top).await?;
        if let Some(child) = self.child.as_ref().filter(|_| commit.contains_key(&Part::Holder)) {
            self.revisions.insert(path_of(&child.kustomization), child.publish(&held).await?);
        }
        self.head = commit;
        Ok(())
    }

    /// As when the retry interval has passed.
    pub async fn retry(&self) -> Result<()> {
        for git in [&self.root].into_iter().chain(&self.child) {
            if self.rig.api.uid_of(&git.kustomization).await?.is_some() {
                git.retry().await?;
            }
        }
        Ok(())
    }
}
