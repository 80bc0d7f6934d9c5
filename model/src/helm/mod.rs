//! Helm's revisions: base64 of gzipped JSON, in a Secret that tenants may be able to write.
//! No error here quotes one.

mod rendered;

use std::collections::BTreeMap;
use std::io::{Read, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

pub use self::rendered::Rendered;
use crate::release::Key;

const SECRET_PREFIX: &str = "sh.helm.release.v1.";
/// A Secret holds at most 1 MiB, which could inflate to a gigabyte.
pub const INFLATED_CAP: u64 = 32 << 20;

/// One revision, from its Secret's metadata alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub storage: Key,
    pub secret: String,
    pub uid: String,
    pub resource_version: String,
    pub number: u64,
    pub status: String,
    /// When Helm wrote this revision. It is not the `modifiedAt` label, which Helm copies from the
    /// first install to every later revision.
    pub modified_at: Option<Timestamp>,
}

/// What a revision says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The HelmRelease whose labels the manifest carries. The Helm CLI adds none.
    pub origin: Option<Key>,
    pub target_namespace: String,
    pub chart_name: String,
    pub chart_version: String,
    pub first_deployed: Option<Timestamp>,
    pub last_deployed: Option<Timestamp>,
    /// When the newest uninstall of this revision began. A repair leaves it as it is.
    pub uninstall_began: Option<Timestamp>,
    /// Its manifest has no object, and so no label that could name a HelmRelease.
    pub is_empty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("it is not base64")]
    Base64,
    #[error("its gzip stream is damaged")]
    Gzip,
    #[error("it inflates past the cap of {} MiB", INFLATED_CAP >> 20)]
    TooLarge,
    #[error("it is not a Helm release in JSON, or has too many hooks or files")]
    Json,
    #[error("its labels are not those of a Helm revision")]
    Labels,
}

/// The Secret that holds a revision.
pub fn secret_name(release: &str, number: u64) -> String {
    format!("{SECRET_PREFIX}{release}.v{number}")
}

/// The Helm release and the revision that a Secret is named for.
pub fn revision_named(secret: &Key) -> Option<(Key, u64)> {
    let (release, number) = secret.name.strip_prefix(SECRET_PREFIX)?.rsplit_once(".v")?;
    Some((Key::new(&secret.namespace, release), number.parse().ok()?))
}

impl Revision {
    /// `None` for a Secret whose labels are not a Helm revision's.
    pub fn from_metadata(metadata: ObjectMeta) -> Option<Self> {
        let labels = metadata.labels?;
        Some(Self {
            storage: Key::new(&metadata.namespace?, labels.get("name")?),
            secret: metadata.name?,
            uid: metadata.uid?,
            resource_version: metadata.resource_version?,
            number: labels.get("version")?.parse().ok()?,
            status: labels.get("status").cloned().unwrap_or_default(),
            modified_at: metadata.creation_timestamp.map(|time| time.0),
        })
    }

    pub fn secret_key(&self) -> Key {
        Key::new(&self.storage.namespace, &self.secret)
    }

    pub fn is_live(&self) -> bool {
        self.status != "uninstalled"
    }

    pub fn is_uninstalling(&self) -> bool {
        self.status == "uninstalling"
    }

    /// Since when an uninstall has been running or has lain dead, if one has.
    pub fn uninstalling_since(&self, header: &Header) -> Option<Timestamp> {
        header.uninstall_began.or(self.modified_at).filter(|_| self.is_uninstalling())
    }
}

#[derive(Deserialize)]
struct Stored {
    namespace: String,
    #[serde(default)]
    manifest: String,
    info: Info,
    chart: Option<Chart>,
}

#[derive(Deserialize)]
struct Info {
    first_deployed: Option<String>,
    last_deployed: Option<String>,
    deleted: Option<String>,
}

#[derive(Deserialize)]
struct Chart {
    metadata: ChartMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartMetadata {
    name: String,
    version: String,
}

/// Reads the `release` key of a revision's Secret.
pub fn decode(payload: &[u8]) -> Result<Header, RecordError> {
    let stored: Stored = serde_json::from_slice(&inflate(payload)?).map_err(|_| RecordError::Json)?;
    let chart = stored.chart.map(|chart| chart.metadata).unwrap_or_default();
    Ok(Header {
        // Go writes "never" as an empty string, or as the year 1.
        uninstall_began: stored
            .info
            .deleted
            .and_then(|time| time.parse().ok())
            .filter(|time| *time > Timestamp::UNIX_EPOCH),
        is_empty: stored
            .manifest
            .lines()
            .map(str::trim)
            .all(|line| matches!(line, "" | "---") || line.starts_with('#')),
        origin: origin(&stored.manifest),
        target_namespace: stored.namespace,
        chart_name: chart.name,
        chart_version: chart.version,
        first_deployed: stored.info.first_deployed.and_then(|time| time.parse().ok()),
        last_deployed: stored.info.last_deployed.and_then(|time| time.parse().ok()),
    })
}

/// The same revision with the status `failed`, from which Helm can upgrade or uninstall.
pub fn mark_failed(payload: &[u8]) -> Result<String, RecordError> {
    let json = with_failed_status(&inflate(payload)?).map_err(|_| RecordError::Json)?;
    encode(&json)
}

pub fn encode(json: &[u8]) -> Result<String, RecordError> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let compressed = encoder.write_all(json).and_then(|()| encoder.finish());
    Ok(STANDARD.encode(compressed.map_err(|_| RecordError::Gzip)?))
}

/// Everything but the status stays the text it was.
fn with_failed_status(json: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut record: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
    let mut info: BTreeMap<String, &RawValue> =
        serde_json::from_str(record.get("info").map_or("", |raw| raw.get()))?;
    let failed = to_raw_value("failed")?;
    info.insert("status".to_owned(), &failed);
    let info = to_raw_value(&info)?;
    record.insert("info".to_owned(), &info);
    serde_json::to_vec(&record)
}

fn inflate(payload: &[u8]) -> Result<Vec<u8>, RecordError> {
    let bytes = STANDARD.decode(payload).map_err(|_| RecordError::Base64)?;
    // Helm reads uncompressed records too.
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes);
    }
    let mut json = Vec::new();
    let mut limited = GzDecoder::new(bytes.as_slice()).take(INFLATED_CAP + 1);
    limited.read_to_end(&mut json).map_err(|_| RecordError::Gzip)?;
    match limited.limit() {
        0 => Err(RecordError::TooLarge),
        _ => Ok(json),
    }
}

/// The HelmRelease that every labelled object names. Flux's post-renderer writes YAML in one
/// layout, so lines are enough, and this stays cheap for the fence and for `audit`.
fn origin(manifest: &str) -> Option<Key> {
    let (mut in_metadata, mut in_labels) = (false, false);
    let (mut namespace, mut name) = (None, None);
    for line in manifest.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim();
        match line.len() - line.trim_start_matches(' ').len() {
            0 => (in_metadata, in_labels) = (text == "metadata:", false),
            2 => in_labels = in_metadata && text == "labels:",
            4 if in_labels => {
                let (found, value) = match text.split_once(": ") {
                    Some((keys::ORIGIN_NAMESPACE_LABEL, value)) => (&mut namespace, value),
                    Some((keys::ORIGIN_NAME_LABEL, value)) => (&mut name, value),
                    _ => continue,
                };
                let value = value.trim_matches(['"', '\'']);
                if *found.get_or_insert(value) != value {
                    return None;
                }
            }
            _ => {}
        }
    }
    Some(Key::new(namespace?, name?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn object(name: &str) -> String {
        format!(
            "---\nkind: ConfigMap\nmetadata:\n  labels:\n    helm.toolkit.fluxcd.io/name: {name}\n    \
             helm.toolkit.fluxcd.io/namespace: apps\n"
        )
    }

    #[test]
    fn the_origin_is_what_every_labelled_object_names() {
        assert_eq!(origin(&object("db").repeat(2)), Some(Key::new("apps", "db")));
        assert_eq!(origin(&object("\"12\"")), Some(Key::new("apps", "12")));
        assert_eq!(origin(&(object("db") + &object("other"))), None);
        assert_eq!(origin(&object("db").replace("labels:", "annotations:")), None);
        let embedded = format!("data:\n  file: |{}", object("db").replace('\n', "\n    "));
        assert_eq!(origin(&embedded.replace("---", "")), None);
    }

    #[test]
    fn an_uninstall_that_never_began_has_no_time() {
        for (deleted, began) in
            [("", None), ("0001-01-01T00:00:00Z", None), ("1970-01-01T01:00:09.5+01:00", Some(9))]
        {
            let json = format!(r#"{{"namespace": "apps", "info": {{"deleted": "{deleted}"}}}}"#);
            let header = decode(STANDARD.encode(json).as_bytes()).unwrap();
            assert_eq!(header.uninstall_began.map(Timestamp::as_second), began, "{deleted}");
        }
    }

    #[test]
    fn a_repair_changes_only_the_status() {
        let before = r#"{"big":123456789012345678901234567890,"info":{"new":[1.0],"status":"uninstalling"}}"#;
        let repaired = mark_failed(encode(before.as_bytes()).unwrap().as_bytes()).unwrap();
        assert_eq!(
            inflate(repaired.as_bytes()).unwrap(),
            before.replace("uninstalling", "failed").as_bytes()
        );
    }

    #[test]
    fn a_revision_that_says_nothing_or_lists_too_much_is_an_error() {
        let listing = |list: &str| format!(r#"{{"namespace": "apps", "info": {{}}, "hooks": [{list}]}}"#);
        let read = |json: &str| Rendered::read(STANDARD.encode(json).as_bytes()).map(drop);
        assert_eq!(read(&listing("{}")), Ok(()));
        let policies = format!(r#"{{"delete_policies": [{}""]}}"#, r#""","#.repeat(100));
        for json in ["{}".to_owned(), listing(&("{},".repeat(10_000) + "{}")), listing(&policies)] {
            assert_eq!(read(&json), Err(RecordError::Json));
        }
    }

    #[test]
    fn a_bomb_is_refused_at_the_cap() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&vec![b' '; INFLATED_CAP as usize + (1 << 20)]).unwrap();
        let mut bomb = encoder.finish().unwrap();
        // A reader that went on to the end would report this instead.
        bomb.truncate(bomb.len() - 8);
        assert_eq!(decode(STANDARD.encode(bomb).as_bytes()), Err(RecordError::TooLarge));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn junk_is_an_error(junk in any::<Vec<u8>>()) {
            for payload in [junk.clone(), STANDARD.encode(&junk).into_bytes(), encode(&junk).unwrap().into_bytes()] {
                prop_assert!(decode(&payload).is_err() && mark_failed(&payload).is_err());
            }
        }
    }
}
