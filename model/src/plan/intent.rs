//! Whether the guard may uninstall a release that plain Flux would keep. A lift and a re-arm both ask here.

use std::fmt;

use helmrelease::intent::{Choice, Doubt, Intent, RequireDeletionPolicy};

use super::facts::{Answer, Facts, Lookup};
use crate::release::Release;
use crate::settings::Settings;
use crate::stakes::loss;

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
    let contents = facts.contents()?.as_ref().map_err(String::clone);
    Ok(contents.map(|contents| loss::is_unapproved(release, contents, going).then_some(Objection::Data)))
}

impl fmt::Display for Objection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Doubt(doubt) => write!(out, "it {doubt}"),
            Self::Data => out.write_str("uninstalling it could destroy data, and nobody has approved that"),
        }
    }
}
