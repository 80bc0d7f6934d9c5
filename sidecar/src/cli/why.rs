//! `why`: what stands in the way of a deletion, or who suspended a release, and what to type next.

use anyhow::{Context, bail, ensure};
use helmrelease::identity::Identity;
use helmrelease::keys;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use super::args::Why;
use super::census::Census;
use super::explain::{self, Cause, Hold};
use super::session::Session;
use super::standing::Standing;
use super::volumes::Prospects;
use super::{installs, output};
use guard_client::objects::{Finder, Served};
use guard_client::survey::Surveyor;
use guard_client::{ApiResult, Path};
use guard_model::commands::helm_command;
use guard_model::contents::words::some_of;
use guard_model::enforcement::cover::Lapse;
use guard_model::manifest::Reference;
use guard_model::object::{Kind, Marked, Target};
use guard_model::plan::Outcome;
use guard_model::record::Record;
use guard_model::release::Key;
use guard_model::stakes::coverage::{self, Coverage};
use guard_model::verdict::prospect::Prospect;

#[derive(Serialize)]
struct Report {
    /// `None` once it is gone.
    release: Option<Standing>,
    holds: Vec<Hold>,
    record: Option<Record>,
}

pub async fn run(session: &Session, args: &Why) -> anyhow::Result<u8> {
    let (kind, name) = &args.object;
    if kind != "hr" {
        return of_object(session, args).await;
    }
    let key = Key::new(&session.namespace, name);
    let Some(release) = session.find(name).await? else { return gone(session, args, &key).await };
    let holds = explain::deletion(session, &release).await;
    let state = match (release.deleting, release.suspend) {
        (true, _) => "is being deleted",
        (false, true) => "is suspended",
        (false, false) => "is neither suspended nor being deleted",
    };
    let summary = Standing::of(&release, &session.settings, &session.cover, Timestamp::now());
    let is_objected_to =
        |it: &Hold| matches!(it.cause, Cause::Protected | Cause::Blocked | Cause::Needed | Cause::Successor);
    let is_unmarked =
        session.settings.deletion_refusal(&release).is_none() && holds.iter().any(is_objected_to);
    let lapse = summary.lapse.clone().or((is_unmarked && !release.deleting).then(Lapse::unmarked));
    let text =
        format!("HelmRelease {key} {state}.\n{}{}", caveat(session, lapse.as_ref()), explain::text(&holds));
    let summary = summary.with(lapse);
    output::emit(args.output, &Report { release: Some(summary), holds, record: None }, || text).map(|()| 0)
}

fn caveat(session: &Session, lapse: Option<&Lapse>) -> String {
    let check = session.command("helmrelease-guard check");
    let line =
        |it: &Lapse| printable(&format!("Do not count on a refusal: {}. See {check}", it.cause)) + "\n";
    lapse.map(line).unwrap_or_default()
}

#[derive(Serialize)]
struct OfObject {
    object: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    unenforced: Option<Lapse>,
    /// The way to delete it that nothing refuses.
    #[serde(skip_serializing_if = "Option::is_none")]
    exposure: Option<String>,
    /// Of a bound claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    undo: Option<Prospect>,
    holds: Vec<Hold>,
}

async fn of_object(session: &Session, args: &Why) -> anyhow::Result<u8> {
    let (kind, name) = &args.object;
    let served = resolve(session, kind).await?;
    let object = Reference::new(
        &served.api_version,
        &served.kind,
        if served.is_namespaced { &session.namespace } else { "" },
        name,
    );
    let found = session.cluster.get_metadata(&served.path(&object.namespace).join(name)).await?;
    let Some(marked) = found.map(Marked::of) else { return gone_object(session, args, object).await };
    let mut holds = explain::object(session, &object, &marked).await;
    let is_objected_to = !marked.passes() && (marked.node().is_guarded() || !holds.is_empty());
    let lapse = is_objected_to.then(|| session.cover.of_object(&Target::of(&object))).flatten();
    let exposure = exposure(session, &Target::of(&object)).await;
    let state = match () {
        () if marked.deleted_at.is_some() => "is being deleted",
        () if !session.settings.protects() && holds.is_empty() => "is not protected, since protection is off",
        () if marked.node().is_left_behind() => "is left behind",
        () if marked.node().is_freed() || marked.is_approved() => "is approved for deletion",
        () if lapse.is_some() || (exposure.is_some() && marked.node().is_guarded()) => {
            "is marked, and may be deleted all the same"
        }
        () if marked.node().is_guarded() && Target::of(&object).kind.may_be_data() => "is protected",
        () if holds.is_empty() => "is not protected, and nothing stands in the way of deleting it",
        () => "is blocked",
    };
    let mut undo = None;
    if object.is_claim() {
        holds.extend(explain::aimed(session, explain::undo::of_claim(session, &object.key(), &marked).await));
        undo = Prospects::of_one(session, &object.key()).await;
    }
    let prospect =
        undo.as_ref().map(|it| printable(&format!("If it is deleted: {it}")) + "\n").unwrap_or_default();
    let opening = exposure.as_ref().map(|how| printable(how) + ".\n").unwrap_or_default();
    let text = format!(
        "{object} {state}.\n{opening}{}{prospect}{}",
        caveat(session, lapse.as_ref()),
        explain::text(&holds)
    );
    output::emit(args.output, &OfObject { object, unenforced: lapse, exposure, undo, holds }, || text)
        .map(|()| 0)
}

async fn exposure(session: &Session, object: &Target) -> Option<String> {
    if !session.settings.protects() || !matches!(object.kind, Kind::Claim | Kind::Other(_)) {
        return None;
    }
    match coverage::of(&Census::take(session, Some(&session.namespace)).await.world, object)? {
        Coverage::Open(opening) => Some(opening.to_string()),
        Coverage::Guarded | Coverage::Approved => None,
    }
}

async fn gone_object(session: &Session, args: &Why, object: Reference) -> anyhow::Result<u8> {
    ensure!(object.is_claim(), "there is no {object}");
    let holds =
        explain::aimed(session, explain::undo::kept_of(session, |claim| *claim == object.key()).await);
    let told = match holds.is_empty() {
        true => last_told(session, &object.kind, &object.key())
            .await
            .with_context(|| format!("there is no {object}"))?,
        false => explain::text(&holds),
    };
    let text = format!("{object} is gone.\n{told}");
    output::emit(
        args.output,
        &OfObject { object, unenforced: None, exposure: None, undo: None, holds },
        || text,
    )
    .map(|()| 0)
}

/// What the sidecar last said of it, which a tenant may read too. Events last for an hour.
async fn last_told(session: &Session, kind: &str, key: &Key) -> Option<String> {
    let note = session.cluster.last_event(kind, key).await.ok()??;
    Some(printable(&format!("Its last Event said: {note}")) + "\n")
}

/// A kind as kubectl takes it: by its name, its plural or its short name, with or without its group.
async fn resolve(session: &Session, typed: &str) -> anyhow::Result<Served> {
    let built_in = [Kind::Kustomization, Kind::Namespace, Kind::Claim, Kind::Volume, Kind::Crd];
    if let Some(kind) = built_in.iter().find(|kind| kind.is_spelt(typed)) {
        return Ok(Served::of(kind));
    }
    let mut custom = Finder::new(&session.cluster).custom_kinds(&session.settings.data_kinds).await?;
    custom.retain(|served| served.kind().is_spelt(typed));
    match &custom[..] {
        [served] => Ok(served.clone()),
        [] => bail!(
            "{typed} is not hr, ks, ns, pvc, pv, crd or a data kind of this cluster. Give the namespace with -n"
        ),
        several => bail!(
            "{typed} is in several API groups. Write {}",
            several
                .iter()
                .map(|it| format!("{typed}.{}", it.kind().group()))
                .collect::<Vec<String>>()
                .join(" or ")
        ),
    }
}

async fn gone(session: &Session, args: &Why, key: &Key) -> anyhow::Result<u8> {
    let missing = format!("there is no HelmRelease {key}");
    let records = match installs::records(session, &args.records).await {
        Err(error) if error.is_forbidden() => Err(format!("you may not read outcome records: {error}")),
        read => Ok(read.with_context(|| format!("{missing}, and outcome records cannot be read"))?.0),
    };
    let (unread, records) = (records.as_ref().err().cloned(), records.unwrap_or_default());
    let mut record = records.into_iter().rfind(|record| record.is_of_a_release() && record.release == *key);
    let text = match &mut record {
        Some(record) => {
            let change = check_advice(session, record).await;
            describe(session, record, change)
        }
        None => {
            let about = format!("involvedObject.kind={},involvedObject.name={}", keys::KIND, key.name);
            let was_there =
                session.cluster.has_any(&Path::of("v1", Some(&key.namespace), "events"), &about).await;
            let was_there = was_there.unwrap_or(false);
            match unread {
                Some(cause) if was_there => {
                    output::warn(&cause);
                    format!(
                        "HelmRelease {key} is gone.\n{}",
                        last_told(session, keys::KIND, key).await.unwrap_or_default()
                    )
                }
                Some(cause) => bail!("{missing}, and {cause}"),
                None if was_there => format!(
                    "HelmRelease {key} is gone, and has no outcome record: it destroyed no data and left nothing, or no sidecar saw it go.\n"
                ),
                None => bail!("{missing}, and neither an outcome record nor a recent Event has heard of one"),
            }
        }
    };
    output::emit(args.output, &Report { release: None, holds: Vec::new(), record }, || text).map(|()| 0)
}

/// A record's uninstall was right when it was written. This withdraws it unless it still is, and says why.
async fn check_advice(session: &Session, record: &mut Record) -> Option<String> {
    if !record.advises_uninstall() {
        return None;
    }
    let change = what_changed(session, record).await.unwrap_or_else(|error| {
        Some(format!("Whether something else uses it now cannot be seen: {error}"))
    })?;
    record.cleanup = record.aimed(helm_command("history", &record.storage));
    Some(change)
}

async fn what_changed(session: &Session, record: &Record) -> ApiResult<Option<String>> {
    let cluster = &session.cluster;
    let claimants = match record.remote {
        false => cluster.claimants(&Identity::local(record.storage.clone())).await?,
        // A record does not name its cluster, so any remote release of that name may be in it.
        true => {
            let mut neighbours = cluster.releases(Some(&record.release.namespace), "").await?;
            neighbours.retain(|other| other.is_remote() && other.storage() == record.storage);
            neighbours
        }
    };
    if let Some(claimant) = claimants.first() {
        return Ok(Some(format!("HelmRelease {} now resolves to this Helm release", claimant.id())));
    }
    if record.remote {
        return Ok((!record.holds_no_data).then(|| "An uninstall might destroy data".to_owned()));
    }
    let newest = cluster.newest_revision(&record.storage).await?;
    let is_newer = newest.is_some_and(|revision| revision.modified_at > Some(record.recorded_at));
    if is_newer {
        return Ok(Some("This Helm release has been installed or upgraded since".to_owned()));
    }
    let losses =
        Surveyor::new(cluster, &session.settings).losses(std::slice::from_ref(&record.storage)).await;
    Ok(some_of(losses.into_iter().flatten()).map(|data| format!("An uninstall would destroy {data}")))
}

fn describe(session: &Session, record: &Record, change: Option<String>) -> String {
    let mut lines = vec![format!(
        "HelmRelease {} is gone. It ended as {} at {:.0}: {}.",
        record.release,
        record.outcome.name(),
        record.recorded_at,
        record.reason
    )];
    let details = [
        ("Owner", &record.owner),
        ("Suspended for", &record.suspend_reason),
        ("Flux's last error", &record.flux_error),
        ("Approved by", &record.approved_via),
        ("Applied by Kustomization", &record.kustomization.as_ref().map(Key::to_string)),
        ("Which was applying", &record.revision),
    ];
    lines
        .extend(details.into_iter().filter_map(|(label, text)| Some(format!("{label}: {}", text.as_ref()?))));
    lines.extend(
        record.lifted.then(|| "It was suspended, and the guard lifted that to uninstall it.".to_owned()),
    );
    for (label, list) in
        [("Destroyed", &record.destroyed), ("Left", &record.left), ("May remain", &record.may_remain)]
    {
        lines.extend(list.iter().map(|what| format!("{label}: {what}")));
    }
    for claim in record.destroyed.iter().filter_map(|it| it.strip_prefix("PersistentVolumeClaim ")) {
        lines.extend(match record.recoverable.iter().find(|it| it.claim.to_string() == claim) {
            Some(it) if it.until > Timestamp::now() => {
                vec![
                    format!("Claim {claim} can be brought back until {:.0}:", it.until),
                    format!("  {}", session.command(&it.command)),
                ]
            }
            Some(it) => vec![format!("Claim {claim} could be brought back until {:.0}.", it.until)],
            None => vec![format!(
                "Claim {claim} was not seen to be kept. To be sure: {}",
                session.command("helmrelease-guard volumes -A")
            )],
        });
    }
    lines.push("Only the API server's audit log knows who sent the DELETE.".to_owned());
    if record.outcome != Outcome::Uninstalled {
        lines.push(
            change.map_or("To deal with what remains:".to_owned(), |change| {
                format!("{change}. To look at it:")
            }),
        );
        lines.push(format!("  {}", session.command(&record.cleanup)));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
