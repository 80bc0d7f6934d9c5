//! What would hold the deletion of a live release. No I/O.

use helmrelease::intent::{Doubt, Intent};
use helmrelease::keys;
use helmrelease::text::shell_word;
use jiff::Timestamp;

use super::stuck::Surroundings;
use super::{Cause, Hold, data, hold};
use crate::cli::output::brief;
use guard_model::commands::{annotate_command, guard_command, helm_command};
use guard_model::marks::prunes;
use guard_model::object::{Kind, Target};
use guard_model::release::Release;
use guard_model::settings::Settings;
use guard_model::stakes::obstacles::{self, Obstacle};
use guard_model::verdict::report::Verdict;
use guard_model::world::World;

/// More would bury the first.
pub const MOST_EXPLAINED: usize = 20;

pub fn of(
    release: &Release,
    appliers: &World,
    verdict: &Verdict,
    settings: &Settings,
    around: &Surroundings,
) -> Vec<Hold> {
    let mut holds = Vec::from_iter(pruned(release, appliers, verdict));
    if release.suspend {
        holds.push(suspension(release, settings, around.now));
    } else if release.is_marked_orphan() {
        let detail = "It is marked orphan and was resumed, so the policy refuses to delete it".to_owned();
        holds.push(hold(
            Cause::ResumedOrphan,
            detail,
            "To make it an orphan again",
            guard_command("orphan", &release.key()),
        ));
    } else if around.is_uninstalling && !release.is_ready() {
        let detail = "Its Helm revision says uninstalling, which Helm cannot upgrade from. If the guard refused that \
                      uninstall, the sidecar repairs it after a revert or an approval. Otherwise it does so with \
                      recovery on, after the uninstall timeout";
        holds.push(hold(
            Cause::StuckRecord,
            detail.to_owned(),
            "To see its revisions",
            helm_command("history", &release.storage()),
        ));
    }
    let Some(forecast) = verdict.releases.first() else { return holds };
    let mut found = forecast.refusal.obstacles.clone();
    // These two have been explained, each with its own remedy.
    let is_explained = |cause: &obstacles::Cause| {
        matches!(cause, obstacles::Cause::Doubt(Doubt::NoOwner | Doubt::OrphanNotSuspended))
    };
    found.retain(|it| it.via.is_some() || !is_explained(&it.cause));
    // Another HelmRelease may be about to take over, and then no approval is safe.
    for obstacle in found
        .iter_mut()
        .filter(|it| matches!(it.cause, obstacles::Cause::Data(_) | obstacles::Cause::Doubt(_)))
    {
        let rival = verdict
            .releases
            .iter()
            .find(|it| obstacle.object == Target::release(it.release.clone()))
            .and_then(|it| it.successor.clone());
        obstacle.cause = rival.map_or(obstacle.cause.clone(), obstacles::Cause::Successor);
    }
    holds.extend(of_obstacles(&found));
    holds
}

/// Each with the one remedy that is safe to offer.
pub fn of_obstacles(found: &[Obstacle]) -> Vec<Hold> {
    found.iter().take(MOST_EXPLAINED).map(of_obstacle).collect()
}

fn of_obstacle(obstacle: &Obstacle) -> Hold {
    let Obstacle { object, cause, via } = obstacle;
    if let obstacles::Cause::Guarded(owner) = cause {
        return data::guarded(object, owner.as_ref(), &obstacle.to_string());
    }
    let approve = annotate_command(object, keys::DELETION_POLICY, "uninstall");
    let (word, advice, command) = match cause {
        obstacles::Cause::Successor(_) | obstacles::Cause::Shares(..) => (
            Cause::Successor,
            "An uninstall would destroy what the other one uses. To let this one go and leave it that, make it an orphan",
            guard_command("orphan", &object.key),
        ),
        obstacles::Cause::Dependent(_) | obstacles::Cause::Marked(keys::NEEDED_BY, _) => (
            Cause::Needed,
            "It can go once that is uninstalled. If it may go first",
            annotate_command(object, keys::IGNORE_DEPENDENTS, "true"),
        ),
        obstacles::Cause::Marked(..) if object.kind == Kind::Release => (
            Cause::Blocked,
            "The cause cannot be seen from here. To see what else is protected",
            "helmrelease-guard status -A".to_owned(),
        ),
        _ if via.is_some() || object.kind != Kind::Release => {
            (Cause::Blocked, "If that may be destroyed", approve)
        }
        _ => (Cause::Protected, "If it may be uninstalled", approve),
    };
    let detail = match (via, word) {
        (None, Cause::Protected) => format!("Deleting or reinstalling it needs a confirmation: it {cause}"),
        (None, _) if object.kind == Kind::Release => format!("Its deletion is refused: it {cause}"),
        (None, _) => obstacle.to_string(),
        (Some(_), _) => {
            format!("Its deletion is refused, since it would lead to another that is: {obstacle}")
        }
    };
    hold(word, detail, advice, command)
}

/// The revert comes before any approval.
fn pruned(release: &Release, appliers: &World, verdict: &Verdict) -> Option<Hold> {
    let target = release.target();
    let direct = release.applier().and_then(|key| appliers.kustomization(&key));
    let dropped =
        direct.filter(|it| it.spec.prune && it.has_current_inventory() && !it.targets.contains(&target));
    let is_refused = verdict.releases.first().is_some_and(|it| !it.refusal.is_empty());
    let detail = match (prunes::pruner(appliers, release), dropped) {
        (Some(it), _) if it.is_deleting() => {
            format!("Git has removed it with Kustomization {}, which is waiting to prune it", it.key)
        }
        (Some(it), _) if !it.refusals.are_partial || it.refusals.named.contains(&target) => {
            format!("Git has removed it, and Kustomization {} is waiting to prune it", it.key)
        }
        (Some(it), _) if is_refused => format!(
            "Kustomization {} is failing to prune, and does not say all of what. Perhaps Git has removed it",
            it.key
        ),
        (_, Some(it)) => {
            format!("Git has removed it, and Kustomization {} will not try to prune it again", it.key)
        }
        _ => return None,
    };
    let advice =
        "If that was a mistake, revert the commit, and it stays as it is. To see what would go otherwise";
    Some(hold(Cause::Pruned, detail, advice, guard_command("preview", &release.key())))
}

/// It never advises resuming: the suspension may be protecting a restore or a migration.
fn suspension(release: &Release, settings: &Settings, now: Timestamp) -> Hold {
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    let Some(owner) = release.owner(&settings.owner_annotations) else {
        let detail = "Nobody owns the suspension, so deleting it needs a deletion policy".to_owned();
        let command = format!("helmrelease-guard suspend -n {namespace} {name} --reason=claimed --force");
        return hold(Cause::Ownerless, detail, "If it is yours, claim it", command);
    };
    let mut detail = format!("It is suspended by {}", brief(owner));
    for (word, key) in [
        ("via", keys::SUSPENDED_VIA),
        ("since", keys::SUSPENDED_AT),
        ("until", keys::SUSPEND_UNTIL),
        ("for", keys::SUSPEND_REASON),
    ] {
        detail.extend(release.annotation(key).map(|text| format!(", {word} {}", brief(text))));
    }
    if release.is_overdue(now) {
        detail += ". It is overdue";
    }
    detail += match settings.intent(release) {
        Intent::Keep => ". Deleting it keeps what it installed",
        Intent::Uninstall => ". Deleting it is meant to uninstall it",
        _ => ". Deleting it needs the deletion policy uninstall or orphan",
    };
    let advice = "Only its owner knows when it may end. To see what else is suspended there";
    hold(Cause::Suspended, detail, advice, format!("helmrelease-guard status -n {namespace}"))
}
