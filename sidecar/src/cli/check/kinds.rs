//! What protection leaves out altogether, which `check` and `status` say before anything else.

use crate::cli::session::Session;
use guard_client::objects::{Finder, Served};
use guard_model::settings;

/// One sentence for each cause.
pub async fn gaps(session: &Session) -> Vec<String> {
    let settings = &session.settings;
    if !settings.protects() {
        let is_installed = session.cover.installs_for(&session.namespace).next().is_some();
        return Vec::from_iter(is_installed.then(|| "Protection is off, so no data is guarded".to_owned()));
    }
    let listed: Vec<String> = settings.own_data_kinds().cloned().collect();
    if listed.is_empty() {
        return Vec::new();
    }
    let served = match Finder::new(&session.cluster).custom_kinds(&listed).await {
        Ok(served) => served,
        Err(error) => return vec![format!("Whether the added data kinds can be marked is unknown: {error}")],
    };
    let gap = |name: &String| {
        let is_it =
            |kind: &&Served| settings::lists(std::slice::from_ref(name), kind.kind().group(), &kind.kind);
        let cause = match served.iter().find(is_it) {
            None => "no CRD of this cluster defines it. Compare its spelling with kubectl api-resources"
                .to_owned(),
            Some(kind) if settings.may_define_data(&format!("{}.{}", kind.plural, kind.kind().group())) => {
                return None;
            }
            Some(kind) => format!("its plural, {}, is irregular", kind.plural),
        };
        Some(format!("The data kind {name} is not guarded: {cause}"))
    };
    listed.iter().filter_map(gap).collect()
}
