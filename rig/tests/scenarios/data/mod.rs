//! The guard on the data itself, through Git and on the chart's default values. Cases mostly wait, so those of one
//! scenario run side by side, each with a namespace and a repository of its own.

mod agreement;
mod approvals;
mod commands;
mod false_alarms;
mod prunes;
mod released;
mod remediation;
mod rights;
mod slips;
mod unmarked;
mod upgrades;

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use rig::git::Git;
use rig::guard::Guard;
use rig::process::Output;
use rig::sidecar::Sidecar;
use tokio::sync::watch;

pub use crate::prunes::{ROWS, apply_custom, assert_intact, try_deleting};
pub use crate::support::*;

pub type Case = (&'static str, for<'a> fn(&'a Site<'a>) -> LocalBoxFuture<'a, Result<()>>);

macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), |site| Box::pin($case(site)))),*] };
}
pub(crate) use cases;

/// What the cases of one scenario share.
struct Shared<'a> {
    guard: &'a Guard<'a>,
    sidecar: RefCell<std::rc::Rc<Sidecar>>,
    /// 0 before the outage, 1 during it, 2 afterwards. `None` when there is to be none.
    phase: Option<watch::Sender<u8>>,
    /// For each case: the phase that it waits for.
    waiting: watch::Sender<Vec<u8>>,
}

pub struct Site<'a> {
    pub rig: &'a Rig,
    pub guard: &'a Guard<'a>,
    pub ns: String,
    /// Its retry interval is an hour.
    pub git: Git<'a>,
    shared: &'a Shared<'a>,
    index: usize,
}

pub fn together(cases: &[Case]) -> Result<()> {
    run_cases(cases, json!({}), Sidecars::One)
}

/// The sidecar is down for as long as the cases are in [`Site::meanwhile`].
pub fn with_an_outage(cases: &[Case]) -> Result<()> {
    run_cases(cases, json!({}), Sidecars::WithAnOutage)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sidecars {
    One,
    WithAnOutage,
    /// The last release's runs until the outage.
    Upgraded,
}

pub fn run_cases(cases: &[Case], values: Value, sidecars: Sidecars) -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(values).await?;
        let first = match sidecars {
            Sidecars::Upgraded => {
                let released = rig::tools::installed("released", "helmrelease-guard")?.display().to_string();
                guard.prepare_sidecar().await?.through(vec![released]).spawn().await?
            }
            _ => guard.sidecar().await?,
        };
        let shared = Shared {
            guard: &guard,
            sidecar: RefCell::new(first.into()),
            phase: (sidecars != Sidecars::One).then(|| watch::Sender::new(0)),
            waiting: watch::Sender::new(vec![0; cases.len()]),
        };
        // After the sidecar has started, as when an operator is installed later.
        rig.api.apply(&crd_of("postgresql.cnpg.io", "Cluster")).await?;
        let only = std::env::var("CASE").unwrap_or_default();
        let run = async |(index, (name, case)): (usize, &Case)| {
            let ns = rig.add_namespace(&format!("-c{index}x")).await?;
            let site = Site { rig, guard: &guard, ns, git: rig.git().await?, shared: &shared, index };
            let ended = if name.contains(&only) {
                AssertUnwindSafe(case(&site)).catch_unwind().await
            } else {
                Ok(Ok(()))
            };
            shared.waiting.send_modify(|all| all[index] = u8::MAX);
            ended
                .unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked")))
                .with_context(|| format!("{name} in {}", site.ns))
        };
        let (results, outage) = tokio::join!(join_all(cases.iter().enumerate().map(run)), shared.outage(rig));
        let failures: Vec<String> =
            results.into_iter().filter_map(|it| Some(format!("{:#}", it.err()?))).collect();
        anyhow::ensure!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n\n"));
        outage
    })
}

impl Shared<'_> {
    async fn outage(&self, rig: &Rig) -> Result<()> {
        let Some(phase) = &self.phase else { return Ok(()) };
        self.waiting.subscribe().wait_for(|all| all.iter().all(|it| *it >= 1)).await?;
        let sidecar = self.sidecar.borrow().clone();
        sidecar.caught_up(rig).await?;
        sidecar.daemon.kill().await?;
        rig.api.delete(&path_of(&self.guard.lease().await?)).await?;
        phase.send_replace(1);
        self.waiting.subscribe().wait_for(|all| all.iter().all(|it| *it >= 2)).await?;
        self.sidecar.replace(self.guard.sidecar().await?.into());
        phase.send_replace(2);
        Ok(())
    }

    async fn enter(&self, index: usize, next: u8) -> Result<()> {
        self.waiting.send_modify(|all| all[index] = next);
        if let Some(phase) = &self.phase {
            phase.subscribe().wait_for(|it| *it >= next).await?;
        }
        Ok(())
    }
}

impl Site<'_> {
    pub async fn meanwhile<T>(&self, acts: impl Future<Output = Result<T>>) -> Result<T> {
        self.shared.enter(self.index, 1).await?;
        let result = acts.await?;
        self.shared.enter(self.index, 2).await.map(|()| result)
    }

    pub fn has_outage(&self) -> bool {
        self.shared.phase.is_some()
    }

    pub fn sidecar(&self) -> std::rc::Rc<Sidecar> {
        self.shared.sidecar.borrow().clone()
    }

    /// The sidecar has done all that it is going to do here.
    pub async fn caught_up(&self) -> Result<()> {
        self.sidecar().caught_up_with(self.rig, |call| call.path.contains(&self.ns)).await
    }

    /// A release of the fixture chart with a ConfigMap and these objects.
    pub fn release(&self, name: &str, objects: &[Value], patch: Value) -> Value {
        let own = json!({"metadata": {"namespace": self.ns}, "spec": {"values": {"volume": false, "clusterRole": false, "objects": objects}}});
        self.rig.manifest(name, merged(own, &patch))
    }

    pub fn claim(&self, name: &str) -> Value {
        claim(&self.ns, name)
    }

    /// A further namespace, for Git or a chart to apply.
    pub fn namespace(&self, suffix: &str) -> Value {
        merged(
            object("v1", "Namespace", "", &format!("{}-{suffix}", self.ns)),
            &json!({"metadata": {"labels": self.rig.labels()}}),
        )
    }

    /// Commits these, and waits until each release among them is Ready.
    pub async fn deploy(&self, objects: &[Value]) -> Result<()> {
        self.git.commit(objects).await?;
        for release in objects.iter().filter(|it| it["kind"] == KIND) {
            self.rig.find(release).await?.ready().await?;
        }
        Ok(())
    }

    /// Waits for the upgrade that has just deleted a hook's claim. Helm 4 may apply the new claim over the old one
    /// while that is still going, with no guard too. Then it ends with no claim, at once or at its timeout.
    pub async fn replaces_its_hook(&self, manifest: &Value, claim: &Value) -> Result<()> {
        let release = self.rig.find(manifest).await?;
        release.until("to end its upgrade", |it| condition(it, "Ready")["status"] != "Unknown").await?;
        if self.rig.api.uid_of(claim).await?.is_none() {
            self.git
                .commit(&[merged(manifest.clone(), &json!({"spec": {"values": {"again": true}}}))])
                .await?;
        }
        release.ready().await?;
        appears(self.rig, claim).await.map(drop)
    }

    /// Writes a file on a claim's volume.
    pub async fn fill(&self, claim: &Value) -> Result<Disk> {
        self.rig.write_to(namespace_of(claim), name_of(claim), ROWS).await
    }

    /// The same, once the guard has marked it.
    pub async fn data(&self, claim: &Value) -> Result<Disk> {
        self.marked(claim, PROTECTED, true).await?;
        self.fill(claim).await
    }

    /// Waits for an annotation to be there or not, and returns it.
    pub async fn marked(&self, object: &Value, key: &str, is_there: bool) -> Result<String> {
        wait_for(&format!("{} to have {key}: {is_there}", path_of(object)), async || {
            let mark = self.annotation(object, key).await?;
            Ok((mark.is_string() == is_there).then(|| text(&mark).to_owned()))
        })
        .await
    }

    pub async fn annotation(&self, object: &Value, key: &str) -> Result<Value> {
        Ok(self.rig.api.read(&path_of(object)).await?["metadata"]["annotations"][key].take())
    }

    pub async fn annotate(&self, object: &Value, annotations: Value) -> Result<()> {
        self.rig
            .api
            .patch(&path_of(object), json!({"metadata": {"annotations": annotations}}))
            .await?
            .ok()
            .map(drop)
    }

    pub async fn is_refused(&self, object: &Value) -> Result<bool> {
        let reply = try_deleting(self.rig, object).await?;
        anyhow::ensure!(
            reply.code < 400 || reply.message().contains("helmrelease-guard"),
            "{}",
            reply.message()
        );
        Ok(reply.code >= 400)
    }

    pub async fn cli(&self, arguments: &str) -> Result<Output> {
        self.rig.shell(&format!("helmrelease-guard -n {} {arguments}", self.ns)).await
    }

    /// Runs the command that `why` prints for this cause.
    pub async fn do_as_why_says(&self, subject: &str, cause: &str) -> Result<()> {
        let why = self.cli(&format!("why {subject} -o json")).await?.json()?;
        let hold = items(&why["holds"])
            .iter()
            .find(|it| it["cause"] == cause)
            .with_context(|| format!("no {cause} in {why}"))?;
        run(self.rig, text(&hold["command"])).await.map(drop)
    }

    /// Waits for a Warning about this object that has these words.
    pub async fn warned(&self, about: &Value, reason: &str, words: &str) -> Result<()> {
        let path = format!("/apis/events.k8s.io/v1/events?fieldSelector=reason%3D{reason}");
        let is_it = |it: &Value| {
            it["type"] == "Warning"
                && it["regarding"]["name"] == name_of(about)
                && text(&it["note"]).contains(words)
        };
        wait_until(&format!("a Warning {reason} with {words:?}"), async || {
            Ok(self.rig.api.list(&path).await?.iter().any(is_it))
        })
        .await
    }

    /// A database of a kind that is data by default.
    pub fn database(&self, name: &str) -> Value {
        object("postgresql.cnpg.io/v1", "Cluster", &self.ns, name)
    }

    /// Plays an operator: makes a claim that `parent` owns, with copies of its labels and annotations.
    pub async fn operate(&self, parent: &Value, name: &str) -> Result<Disk> {
        let stored = appears(self.rig, parent).await?;
        let [labels, annotations, uid] =
            ["labels", "annotations", "uid"].map(|field| &stored["metadata"][field]);
        let owner = json!({"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": name_of(parent), "uid": uid});
        let copies =
            json!({"metadata": {"labels": labels, "annotations": annotations, "ownerReferences": [owner]}});
        let made = merged(claim(namespace_of(parent), name), &copies);
        self.rig.api.create(&made).await?.ok()?;
        self.fill(&made).await
    }
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace_of(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn entry(object: &Value) -> String {
    [text(&object["kind"]), namespace_of(object), name_of(object)].join("/").replace("//", "/")
}

/// The manifest with `may-destroy` for these objects.
pub fn may_destroy(manifest: &Value, objects: &[&Value]) -> Value {
    annotated(
        manifest,
        json!({MAY_DESTROY: objects.iter().map(|it| entry(it)).collect::<Vec<String>>().join(", ")}),
    )
}

pub fn crd_of(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    merged(
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}")),
        &json!({"spec": spec}),
    )
}

/// A Deployment that mounts a claim.
pub fn mounting(claim: &Value) -> Value {
    let pod = json!({
        "metadata": {"labels": {"app": "app"}},
        "spec": {"containers": [{"name": "none", "image": "none"}], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name_of(claim)}}]},
    });
    // No controller makes its Pods, and Helm need not wait for any.
    let spec = json!({"spec": {"replicas": 0, "selector": {"matchLabels": {"app": "app"}}, "template": pod}});
    merged(object("apps/v1", "Deployment", namespace_of(claim), "app"), &spec)
}

pub fn hooked(object: &Value, events: &str) -> Value {
    annotated(object, json!({"helm.sh/hook": events}))
}

/// The API server refuses it, so an install or an upgrade fails after it has applied all else.
pub fn flaw(namespace: &str) -> Value {
    hooked(&object("v1", "ConfigMap", namespace, "Not Valid"), "post-install,post-upgrade")
}
