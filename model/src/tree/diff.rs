//! The verdict on merging one tree over another, with no cluster.

use std::collections::HashSet;

use jiff::Timestamp;

use super::Tree;
use super::changes::matters;
use super::offline::{OF_CLASS, Offline};
use crate::manifest::Reference;
use crate::object::Target;
use crate::release::Key;
use crate::settings::Settings;
use crate::verdict::report::{Detail, Gap, Lists, Refusal, Verdict, Why};
use crate::verdict::{self, Change, Upgrade};

pub fn diff(mut before: Tree, mut after: Tree, settings: &Settings) -> anyhow::Result<Verdict> {
    // Plain `kustomize build` writes no labels, and all that it prints is one Kustomization's.
    if before.outputs.is_empty() && after.outputs.is_empty() {
        let key = Key::new("?", "?");
        for object in &mut before.objects {
            object.label_as_applied_by(&key);
        }
        [&mut before, &mut after].into_iter().for_each(|tree| tree.give_strays_to(&key));
    }
    let (before, after) = (&before, &after);
    let mut offline = Offline::new(before, after, settings)?;
    let mut merge = after.merge_into(&offline.survey.world, settings, &|it| before.fields_of(it), false)?;
    merge.changes.retain(|change| !matches!(change, Change::Upgrade(it) if drops_nothing(before, it)));
    merge.prepare(&mut offline.survey.world);
    let mut verdict = loop {
        match verdict::of(&offline.survey, settings, &merge.changes, Timestamp::UNIX_EPOCH) {
            Ok(verdict) => break verdict,
            Err(wants) => wants.into_iter().for_each(|want| offline.answer(want)),
        }
    };
    merge.qualify(&mut verdict);
    after.note_approvals(&mut verdict, &mut offline.survey.world);
    verdict.releases.iter_mut().for_each(|it| it.refusal = Refusal::default());
    verdict.lists_mut().for_each(keep_to_what_git_shows);

    let has_vanished = |it: &&Reference| matters(it, settings) && after.get(&Target::of(it)).is_none();
    let unnamed = before.all(Reference::is_unnamed).map(|it| &it.reference).filter(has_vanished);
    verdict.objects.unknown.extend(unnamed.cloned().map(Gap::Unnamed));
    let strays = before.strays().map(|it| &it.reference).filter(|it| !it.is_unnamed()).filter(has_vanished);
    verdict.objects.unknown.extend(strays.cloned().map(Gap::Unlabelled));
    let is_silent =
        |it: &&Target| before.get(it).is_none() && after.get(it).is_none() && after.output(it).is_none();
    verdict.unrendered.extend(before.owners().filter(is_silent).map(Target::reference));
    Ok(verdict)
}

/// As with nearly every release in any one change, so its contents need not be worked out.
fn drops_nothing(before: &Tree, upgrade: &Upgrade) -> bool {
    let wanted: HashSet<[&str; 4]> = upgrade.wanted.iter().map(Reference::id).collect();
    let output = before.output(&Target::release(upgrade.release.clone()));
    upgrade.replaced.is_empty()
        && output.is_some_and(|mut all| all.all(|it| wanted.contains(&it.reference.id())))
}

/// With no cluster, nothing can promise a refusal, name a volume, or count what a Namespace holds.
fn keep_to_what_git_shows(lists: &mut Lists) {
    lists
        .leaves
        .retain(|it| !(matches!(it.reason.why, Why::Retained(_)) && it.object.name.starts_with(OF_CLASS)));
    for entry in &lists.removes {
        let takes_others = entry.object.is_namespace() || entry.object.is_crd();
        lists.unknown.extend(takes_others.then(|| Gap::Unseen(entry.object.clone())));
    }
    for entry in lists.destroys.iter_mut().chain(&mut lists.removes) {
        (entry.refusal, entry.takes) = (Refusal::default(), None);
        entry.reason.detail.take_if(|it| matches!(it, Detail::Claim { .. } | Detail::Takes(_)));
    }
}
