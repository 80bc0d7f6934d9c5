//! Every recipe of the manual's task pages, as written. Only names and the chart's source are the rig's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rig::api::{collection, yaml_documents};
use rig::git::Git;
use rig::process::scratch;
use rig::tools;

use self::{End::*, Start::*};
use crate::prunes::everything_on;
use crate::support::*;

/// Where the release `db` is at first.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    InGit,
    /// And the working tree no longer has it.
    RemovedOnABranch,
    /// And a commit that removes it has been refused.
    Refused,
    /// And an upgrade has dropped its claim.
    Dropped,
    /// It was a tenant's, and has gone as an orphan.
    Orphaned,
    ByHand,
    /// It is being deleted, and its hook never ends.
    Stuck,
    /// The recipe makes it.
    Nowhere,
}

/// What becomes of its volume, and which HelmReleases are left.
#[derive(Clone, Copy)]
enum End {
    Kept(&'static [&'static str]),
    Destroyed(&'static [&'static str]),
}

const RECIPES: [(&str, &str, Start, End); 25] = [
    ("refused", "See why", Refused, Kept(&["db"])),
    ("refused", "If it was a mistake", Refused, Kept(&["db"])),
    ("refused", "If you meant to delete it", Refused, Destroyed(&[])),
    ("refused", "If you meant to reinstall it", InGit, Destroyed(&["db"])),
    ("deleted", "The app came back empty", Dropped, Kept(&["db"])),
    ("deleted", "Who did it, and what is left?", InGit, Kept(&["db"])),
    ("stuck", "Find the cause", Stuck, Kept(&["db"])),
    ("stuck", "Let it go, and keep what is installed", Stuck, Kept(&[])),
    ("stuck", "The same with kubectl alone", Stuck, Kept(&[])),
    ("pull-requests", "With a cluster", RemovedOnABranch, Kept(&["db"])),
    ("pausing", "By hand", InGit, Kept(&["db"])),
    ("pausing", "In an incident", InGit, Kept(&["db"])),
    ("pausing", "With the flux CLI", InGit, Kept(&["db"])),
    ("pausing", "In Git", InGit, Kept(&["db"])),
    ("decommissioning", "Through Git", InGit, Destroyed(&[])),
    ("decommissioning", "Keep the data", InGit, Kept(&[])),
    ("decommissioning", "By hand", ByHand, Destroyed(&[])),
    ("refactoring", "Rename a HelmRelease", InGit, Kept(&["orders-db"])),
    ("refactoring", "Move it to another Kustomization", InGit, Kept(&["db"])),
    ("refactoring", "Move a claim out of a chart", InGit, Kept(&["db"])),
    ("refactoring", "Hand it over to plain Helm", InGit, Kept(&[])),
    ("offboarding", "Remove its folder from Git", Nowhere, Destroyed(&[])),
    ("offboarding", "A tenant whose data was kept", Orphaned, Destroyed(&[])),
    ("offboarding", "Disposable environments", Nowhere, Destroyed(&[])),
    ("offboarding", "Where delete hooks must run", ByHand, Destroyed(&[])),
];

/// `undo/commands.rs` and `diff/summary.rs` run these, which need another set-up.
const ELSEWHERE: [&str; 2] = ["I deleted it: what now?", "With no cluster"];

/// For each heading that has any: its shell blocks, and its YAML blocks as scripts that commit them.
fn recipes(page: &str) -> Result<Vec<(String, Vec<String>)>> {
    let page = std::fs::read_to_string(tools::root().join(format!("docs/{page}.md")))?;
    let step = |block: &str| match block.split_once('\n')? {
        ("sh", script) => Some(script.to_owned()),
        ("yaml", file) => Some(committing(file.strip_prefix("# ")?.lines().next()?, file)),
        _ => None,
    };
    let sections = page.split("\n##").filter_map(|section| {
        let steps: Vec<String> = section.split("```").skip(1).step_by(2).filter_map(step).collect();
        Some((section.lines().next()?.trim_start_matches(['#', ' ']).to_owned(), steps))
    });
    Ok(sections
        .filter(|(heading, steps)| !steps.is_empty() && !ELSEWHERE.contains(&heading.as_str()))
        .collect())
}

fn committing(path: &str, text: &str) -> String {
    format!(
        "mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}\nEND\ngit add {path}; git commit -m change; git push"
    )
}

/// A user's clone, and a Kustomization for each of its folders.
struct Desk<'a> {
    rig: &'a Rig,
    clone: PathBuf,
    /// With what each was last given.
    folders: BTreeMap<String, (Git<'a>, Option<Vec<Value>>)>,
}

impl<'a> Desk<'a> {
    async fn new(rig: &'a Rig) -> Result<Self> {
        let (home, flux) =
            (scratch("desk"), tools::named_by("FLUX")?.unwrap_or(tools::fixtures().join("bin/flux")));
        let [home_name, flux, chart] =
            [&home, &flux, &tools::fixture_chart()].map(|path| path.display().to_string());
        let set_up = format!(
            "mkdir -p {home_name}/bin && cd {home_name} && ln -s {flux} bin/flux && git init --bare -b main origin && git clone origin clone \
             && cd clone && git config user.name rig && git config user.email rig@localhost && ln -s {chart} chart"
        );
        run(rig, &set_up).await?;
        let mut desk = Self { rig, clone: home.join("clone"), folders: BTreeMap::new() };
        for folder in ["apps", "databases", "tenants"] {
            let name = desk.renamed(folder);
            let named = json!({"metadata": {"name": name}, "spec": {"sourceRef": {"name": name}}});
            desk.folders.insert(name, (rig.git_with(named).await?, None));
        }
        let settings = object("v1", "ConfigMap", "apps", "settings");
        desk.type_in(&format!(
            "mkdir databases\n{}",
            committing("apps/settings.yaml", &settings.to_string())
        ))
        .await?;
        Ok(desk)
    }

    /// Scenarios share the cluster.
    fn renamed(&self, text: &str) -> String {
        let own = &self.rig.namespace;
        let text = text
            .replace("apps", own)
            .replace("flux-system", &format!("{own}-git"))
            .replace("chart postgres", "chart app")
            .replace("INC-42", own)
            .replace("oncall", "system:masters");
        ["databases", "tenants", "team-a"]
            .iter()
            .fold(text, |text, name| text.replace(name, &format!("{own}-{name}")))
    }

    fn with_the_rigs_chart(&self, object: Value) -> Value {
        let is_confined =
            json!({"spec": {"values": {"clusterRole": object["spec"]["serviceAccountName"].is_null()}}});
        match text(&object["kind"]) {
            KIND => self
                .rig
                .manifest("", merged(merged(object, &json!({"spec": {"chartRef": null}})), &is_confined)),
            _ => merged(object, &json!({"metadata": {"labels": self.rig.labels()}})),
        }
    }

    /// Runs it, and gives Flux what was pushed.
    async fn type_in(&mut self, script: &str) -> Result<()> {
        let here = format!("set -e; cd {}; PATH=$PWD/../bin:$PATH", self.clone.display());
        let output = self.rig.shell(&format!("{here}\n{}", self.renamed(script))).await?;
        // Each preview in the manual shows data.
        assert_eq!(output.code, i32::from(script.contains(" preview ")), "{script}: {output:?}");
        for folder in self.folders.keys().cloned().collect::<Vec<_>>() {
            let pushed = format!(
                "{here}; for file in $(git ls-tree -r --name-only origin/main {folder}); do echo ---; git show origin/main:$file; done"
            );
            let objects: Vec<Value> = yaml_documents(&run(self.rig, &pushed).await?)?
                .into_iter()
                .map(|it| self.with_the_rigs_chart(it))
                .collect();
            if let Some((git, before)) = self
                .folders
                .get_mut(&folder)
                .filter(|(_, before)| before.as_deref().unwrap_or_default() != objects)
            {
                git.push(&objects).await?;
                *before = Some(objects);
            }
        }
        Ok(())
    }

    /// Waits as a careful user would, until Flux and the sidecar have dealt with each release. Returns them.
    async fn settled(&self, claim: &Value, may_be_deleting: bool) -> Result<Vec<Value>> {
        let path = format!(
            "{}?labelSelector={}",
            collection("helm.toolkit.fluxcd.io/v2", KIND, ""),
            self.rig.selector()
        );
        let is_settled = |it: &Value, is_freed: bool| match it["metadata"]["deletionTimestamp"].is_string() {
            true => may_be_deleting,
            false => {
                it["status"]["observedGeneration"] == it["metadata"]["generation"]
                    && condition(it, "Ready")["status"] == "True"
                    && has_finalizer(it, FENCE) == (it["spec"]["suspend"] == true)
                    && (is_freed
                        || it["metadata"]["annotations"][HOLDS].is_string()
                            == (it["spec"]["values"]["volume"] != false))
            }
        };
        wait_for("the releases to settle", async || {
            let claim = self.rig.api.get(&path_of(claim)).await?.unwrap_or_default();
            let is_freed = claim["metadata"]["annotations"][FREED].is_string();
            Ok(Some(self.rig.api.list(&path).await?)
                .filter(|all| all.iter().all(|it| is_settled(it, is_freed))))
        })
        .await
    }
}

/// Brings about where a recipe starts.
async fn prepare(desk: &mut Desk<'_>, claim: &Value, start: Start) -> Result<()> {
    let (rig, (file, namespace)) = (
        desk.rig,
        if start == Orphaned { ("tenants/team-a/db.yaml", "team-a") } else { ("apps/db.yaml", "apps") },
    );
    let db = merged(
        object("helm.toolkit.fluxcd.io/v2", KIND, namespace, "db"),
        &json!({"spec": {"interval": "1h"}}),
    );
    let with = |patch: Value| committing(file, &merged(db.clone(), &patch).to_string());
    let (commit, remove) = (with(json!({})), format!("git rm {file}; git commit -m remove; git push"));
    let scripts = match start {
        InGit => vec![commit],
        RemovedOnABranch => vec![commit, format!("rm {file}")],
        Refused => vec![commit, remove],
        Dropped => vec![commit, with(json!({"spec": {"values": {"volume": false}}}))],
        Orphaned => {
            let namespace = committing(
                "tenants/team-a/namespace.yaml",
                &object("v1", "Namespace", "", "team-a").to_string(),
            );
            vec![
                namespace,
                commit,
                with(suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"}))),
                remove,
            ]
        }
        ByHand => return rig.install("db").await.map(drop),
        Stuck => {
            let db = rig.install_with("db", approved(&failing_hook(rig, "hook"))).await?;
            db.delete().await?;
            return db.uninstall_failed().await.map(drop);
        }
        Nowhere => Vec::new(),
    };
    for script in scripts {
        desk.settled(claim, false).await?;
        marked(rig, claim).await?;
        desk.type_in(&script).await?;
    }
    Ok(())
}

/// Waits until the claim, if it is there, has the mark that its Namespace calls for.
async fn marked(rig: &Rig, claim: &Value) -> Result<()> {
    let namespace = object("v1", "Namespace", "", text(&claim["metadata"]["namespace"]));
    let annotations = async |object: &Value| {
        anyhow::Ok(rig.api.get(&path_of(object)).await?.map(|mut it| it["metadata"]["annotations"].take()))
    };
    wait_until("the claim's mark", async || {
        let is_approved = annotations(&namespace).await?.is_some_and(|it| it[DELETION_POLICY] == "uninstall");
        Ok(annotations(claim)
            .await?
            .is_none_or(|it| (it[PROTECTED].is_string() && !is_approved) || it[FREED].is_string()))
    })
    .await
}

async fn follow(rig: &Rig, steps: &[String], start: Start, end: End) -> Result<()> {
    let guard = rig.guard(everything_on()?).await?;
    let (_sidecar, mut desk) = (guard.sidecar().await?, Desk::new(rig).await?);
    let is_a_tenants = matches!(start, Nowhere | Orphaned);
    let claim = claim(&if is_a_tenants { desk.renamed("team-a") } else { rig.namespace.clone() }, "db");
    prepare(&mut desk, &claim, start).await?;
    let (Kept(expected) | Destroyed(expected)) = end;
    let mut volume = None;
    for step in steps {
        let releases = desk.settled(&claim, start == Stuck).await?;
        volume = volume.or(rig.api.uid_of(&claim).await?);
        marked(rig, &claim).await?;
        if releases.is_empty() && volume.is_some() {
            wait_until("its record", async || {
                Ok(rig.cli("outcomes -A").await?.stdout.contains(text(&claim["metadata"]["namespace"])))
            })
            .await?;
        }
        desk.type_in(step).await?;
    }
    let left = wait_for(&format!("{expected:?} to be left"), async || {
        let left = desk.settled(&claim, start == Stuck && !expected.is_empty()).await?;
        Ok(Some(left)
            .filter(|all| all.iter().map(|it| text(&it["metadata"]["name"])).eq(expected.iter().copied())))
    })
    .await?;
    assert!(left.iter().all(|it| it["spec"]["suspend"] != true) && volume.is_some());
    if matches!(end, Destroyed(_)) {
        wait_until("the claim to go", async || Ok(rig.api.uid_of(&claim).await? != volume)).await?;
    }
    assert_eq!(rig.api.uid_of(&claim).await?, volume.filter(|_| matches!(end, Kept(_))));
    // Looking at a refusal does not end it.
    if steps.iter().all(|step| !step.contains(" why ")) || start != Refused {
        let used = desk.folders.values().filter(|(_, objects)| objects.is_some());
        try_join_all(used.map(|(git, _)| git.ready())).await?;
    }
    Ok(())
}

fn follow_page(page: &str) -> Result<()> {
    let (written, known) = (recipes(page)?, RECIPES.iter().filter(|recipe| recipe.0 == page));
    assert_eq!(
        written.iter().map(|it| &it.0).collect::<Vec<_>>(),
        known.clone().map(|it| it.1).collect::<Vec<_>>()
    );
    for ((heading, steps), (_, _, start, end)) in written.iter().zip(known) {
        scenario(async |rig| follow(rig, steps, *start, *end).await).with_context(|| heading.clone())?;
    }
    Ok(())
}

#[test]
fn pausing() -> Result<()> {
    follow_page("pausing")
}

#[test]
fn decommissioning() -> Result<()> {
    follow_page("decommissioning")
}

#[test]
fn refused() -> Result<()> {
    follow_page("refused")
}

#[test]
fn deleted() -> Result<()> {
    follow_page("deleted")
}

#[test]
fn pull_requests() -> Result<()> {
    follow_page("pull-requests")
}

#[test]
fn refactoring() -> Result<()> {
    follow_page("refactoring")
}

#[test]
fn offboarding() -> Result<()> {
    follow_page("offboarding")
}

#[test]
fn stuck() -> Result<()> {
    follow_page("stuck")
}
