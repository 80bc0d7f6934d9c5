//! Whether the guard may uninstall a release that plain Flux would keep. A lift and a re-arm both ask here.

use std::fmt;

use helmrelease::intent::{Choice, Doubt, Intent, RequireDeletionPolicy};
use helmrelease::keys;

use super::facts::{Answer, Facts, Lookup};
use crate::contents::{Contents, Item};
use crate::release::Release;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub enum Objection {
    Doubt(Doubt),
    Data,
}

/// `None` when it may.
pub fn objection(release: &Release, facts: &Facts, settings: &Settings) -> Answer<Lookup<Option<Objection>>> {
    let doubt = match settings.intent(release) {
        Intent::InDoubt(doubt) if release.choice() != Choice::Unset => {
            return Ok(Ok(Some(Objection::Doubt(doubt))));
        }
        Intent::InDoubt(doubt) => Some(doubt),
        _ if release.choice() == Choice::Uninstall || !settings.protects() => return Ok(Ok(None)),
        _ => None,
    };
    // Its objects there are being deleted anyway, so keeping it would only leak the cluster-scoped ones.
    let is_going = !release.is_remote() && facts.terminating()?.target;
    let is_settled = is_going && settings.require_deletion_policy != RequireDeletionPolicy::Always;
    if let Some(doubt) = doubt.filter(|_| !is_settled) {
        return Ok(Ok(Some(Objection::Doubt(doubt))));
    }
    let going = is_going.then(|| release.target_namespace());
    let may_lose_data = match facts.contents()? {
        Ok(contents) => may_lose_data(release, contents, going),
        Err(cause) => return Ok(Err(cause.clone())),
    };
    let is_blocked = release.blocked_by().is_some();
    if is_blocked || !may_lose_data {
        return Ok(Ok(is_blocked.then_some(Objection::Data)));
    }
    Ok(facts.is_given_up()?.clone().map(|is_given_up| (!is_given_up).then_some(Objection::Data)))
}

/// Whether it is worth looking for approvals. A namespace that is `going` gives up what is in it, and no more.
fn may_lose_data(release: &Release, contents: &Contents, going: Option<&str>) -> bool {
    // The mark also knows of claims that any of its objects may own or unlock.
    let is_marked = release.annotation(keys::HOLDS).is_some();
    let mut deleted = contents.items.iter().filter(|item| item.spared.is_none());
    let loses = deleted.any(|Item { object, is_data, .. }| {
        match (object.is_namespace(), object.namespace.is_empty()) {
            (true, _) => Some(object.name.as_str()) != going,
            (false, true) => *is_data,
            (false, false) => (*is_data || is_marked) && Some(object.namespace.as_str()) != going,
        }
    });
    loses || contents.unknown.is_some() || (is_marked && going.is_none())
}

impl fmt::Display for Objection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Doubt(doubt) => write!(out, "it {doubt}"),
            Self::Data => out.write_str("uninstalling it could destroy data, and nobody has approved that"),
        }
    }
}
