//! `preview`: what a deletion or a change in Git would destroy. It needs nothing installed.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use serde_json::Value;

use super::args::{FailOn, Preview};
use super::session::Session;
use super::{ERROR, FINDINGS, input, report, stakes};
use guard_client::objects::Finder;
use guard_client::survey::Surveyor;
use guard_model::kustomization::Kustomization;
use guard_model::manifest::{Reference, SharedReader};
use guard_model::object::{Kind, Target};
use guard_model::release::Key;
use guard_model::tree::{Merge, Tree};
use guard_model::verdict::report::{Gap, Verdict};
use guard_model::verdict::survey::Want;
use guard_model::verdict::{Change, approved};

const AT_ONCE: usize = 16;

pub async fn run(session: &Session, args: &Preview) -> anyhow::Result<u8> {
    let verdict = match &args.filename {
        Some(path) => of_merging(session, path, args.kustomization.as_ref()).await?,
        None => of_deleting(session, args).await?,
    };
    args.output.emit(&verdict, || report::plain(&verdict), || report::markdown(&verdict))?;
    let fails_on = |what: FailOn| args.fail_on.contains(&what);
    let unknown = verdict.count(|lists| lists.unknown.len())
        + if fails_on(FailOn::Unknown) { verdict.unrendered.len() } else { 0 };
    let losses = if fails_on(FailOn::Unapproved) {
        verdict.unapproved()
    } else {
        verdict.count(|lists| lists.destroys.len())
    };
    Ok(match (unknown, losses) {
        (1.., _) => ERROR,
        (0, 1..) => FINDINGS,
        (0, 0) => 0,
    })
}

async fn of_deleting(session: &Session, args: &Preview) -> anyhow::Result<Verdict> {
    let (targets, missing) = match &args.kustomization {
        Some(key) => (vec![require_kustomization(session, key).await?], Vec::new()),
        None => chosen(session, args).await?,
    };
    let namespace = args.kustomization.as_ref().map_or(&session.namespace, |key| &key.namespace);
    let surveyor = stakes::start(session, namespace).await?;
    let mut verdict =
        stakes::ask(&surveyor, &targets.into_iter().map(Change::Delete).collect::<Vec<Change>>()).await;
    if args.fail_on.contains(&FailOn::Unapproved) {
        add_kustomizations(session, &surveyor, []).await;
        approved::note_on(&mut verdict, &surveyor.survey.borrow().world);
    }
    let gap = |key: Key| Gap::Unread(Target::release(key).reference(), "there is none".to_owned());
    verdict.objects.unknown.extend(missing.into_iter().map(gap));
    Ok(stakes::qualified(session, &surveyor, verdict).await)
}

async fn require_kustomization(session: &Session, key: &Key) -> anyhow::Result<Target> {
    let found = session.cluster.kustomization(key).await?;
    found
        .map(|_| Target::kustomization(key.clone()))
        .with_context(|| format!("there is no Kustomization {key}"))
}

/// And the names that are wrong, so that one of those does not hide the others' results.
async fn chosen(session: &Session, args: &Preview) -> anyhow::Result<(Vec<Target>, Vec<Key>)> {
    let (mut releases, mut missing) = (Vec::new(), Vec::new());
    if args.names.is_empty() {
        let scope = (!args.all_namespaces).then_some(session.namespace.as_str());
        releases = session.choose(scope, args.selector.as_ref()).await?;
    }
    for name in &args.names {
        match session.find(name).await? {
            Some(release) => releases.push(release),
            None => missing.push(session.key(name)),
        }
    }
    if let Some(key) = missing.first().filter(|_| releases.is_empty()) {
        session.require_namespace().await?;
        bail!("there is no HelmRelease {key}");
    }
    Ok((releases.iter().map(|it| it.target()).collect(), missing))
}

async fn of_merging(session: &Session, path: &Path, owner: Option<&Key>) -> anyhow::Result<Verdict> {
    let mut tree = input::tree(path, &SharedReader::default())?;
    if let Some(key) = owner {
        require_kustomization(session, key).await?;
        tree.give_strays_to(key);
    }
    ensure!(
        tree.owners().next().is_some(),
        "the input has none of Flux's labels, so name what applies it with --kustomization"
    );
    let surveyor = stakes::start(session, owner.map_or(&session.namespace, |key| &key.namespace)).await?;
    let appliers = tree.owners().filter(|it| it.kind == Kind::Kustomization).map(|it| it.key.clone());
    let unread = add_kustomizations(session, &surveyor, appliers).await;
    let is_here = tree.owners().any(|it| surveyor.survey.borrow().world.node(it).is_some());
    ensure!(
        is_here || !unread.is_empty(),
        "this cluster has no Kustomization or HelmRelease that the input has output of. Is it the right one?"
    );

    let mut merge = merge(session, &tree, &surveyor).await?;
    merge.prepare(&mut surveyor.survey.borrow_mut().world);
    let mut verdict = stakes::ask(&surveyor, &merge.changes).await;
    verdict.objects.unknown.extend(unread);
    merge.qualify(&mut verdict);
    tree.note_approvals(&mut verdict, &mut surveyor.survey.borrow_mut().world);
    Ok(stakes::qualified(session, &surveyor, verdict).await)
}

/// All of them, or else those that are `needed`. Returns those that cannot be read.
async fn add_kustomizations(
    session: &Session,
    surveyor: &Surveyor<'_>,
    needed: impl IntoIterator<Item = Key>,
) -> Vec<Gap> {
    let add = |it: Kustomization| {
        let mut survey = surveyor.survey.borrow_mut();
        survey.answered.insert(Want::Kustomization(it.key.clone()), None);
        survey.world.insert_kustomization(it);
    };
    let mut unread = Vec::new();
    if session.cluster.each_kustomization(None, "", add).await.is_err() {
        for key in needed {
            match session.cluster.kustomization(&key).await {
                Ok(found) => found.into_iter().for_each(add),
                Err(error) => unread.push(Gap::Unread(Target::kustomization(key).reference(), error.message)),
            }
        }
    }
    unread
}

/// Plans again until each live object that the plan looks at has been fetched.
async fn merge(session: &Session, tree: &Tree, surveyor: &Surveyor<'_>) -> anyhow::Result<Merge> {
    let (finder, mut fetched) = (Finder::new(&session.cluster), HashMap::<Reference, Option<Value>>::new());
    loop {
        let wanted = RefCell::new(BTreeSet::new());
        let now = |object: &Reference| {
            wanted
                .borrow_mut()
                .extend((!fetched.contains_key(object) && !object.is_unnamed()).then(|| object.clone()));
            fetched.get(object)?.clone()
        };
        let merge = tree.merge_into(&surveyor.survey.borrow().world, &session.settings, &now, true)?;
        let wanted = wanted.into_inner();
        if wanted.is_empty() {
            return Ok(merge);
        }
        let mut answers = futures::stream::iter(wanted)
            .map(async |it| (finder.as_rendered(&it).await, it))
            .buffered(AT_ONCE);
        while let Some((answer, object)) = answers.next().await {
            let found = answer.with_context(|| format!("cannot compare {object} with the input"))?;
            fetched.insert(object, found.map(|it| it.fields()));
        }
    }
}
