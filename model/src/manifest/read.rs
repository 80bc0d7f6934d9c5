//! YAML or JSON text into objects, under caps. No error quotes the text.

use std::cell::Cell;
use std::rc::Rc;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error};

use super::shapes::{IN_A_REVISION, RENDERED};
use super::skim::{self, Shape, Skim};
use super::{Object, Reference};

const DEEPEST: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub struct Caps {
    bytes: usize,
    objects: usize,
    nodes: usize,
    /// How many nodes aliases may stand for, in all.
    replayed: usize,
    /// How many values of one document are kept.
    kept: usize,
}

/// A tenant may have written it, and the sidecar reads it.
static REVISION: Caps =
    Caps { bytes: 16 << 20, objects: 10_000, nodes: 1_000_000, replayed: 20_000, kept: 60_000 };
static REPOSITORY: Caps =
    Caps { bytes: 512 << 20, objects: 500_000, nodes: 100_000_000, replayed: 100_000, kept: 100_000_000 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("it is larger than {} MiB", .0.bytes >> 20)]
    TooLarge(&'static Caps),
    #[error(
        "it has over {} objects, {} nodes or {DEEPEST} levels, or aliases for over {} nodes", .0.objects, .0.nodes, .0.replayed
    )]
    TooComplex(&'static Caps),
    #[error("line {0} is not valid YAML")]
    Syntax(u64),
    #[error("it has several objects with no --- between them")]
    RunTogether,
    #[error("its object number {0} lacks an apiVersion, a kind or a name")]
    Incomplete(usize),
}

/// What is left of the caps, for texts that count as one: a revision's manifest, hooks and `crds/`, or a folder's files.
pub struct Allowance {
    caps: &'static Caps,
    bytes: usize,
    nodes: usize,
    objects: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self::of(&REVISION)
    }
}

impl Allowance {
    /// For all that a renderer printed of a repository.
    pub fn for_a_repository() -> Self {
        Self::of(&REPOSITORY)
    }

    fn of(caps: &'static Caps) -> Self {
        Self { caps, bytes: caps.bytes, nodes: caps.nodes, objects: caps.objects }
    }

    pub fn bytes_left(&self) -> usize {
        self.bytes
    }

    pub(super) fn spend(&mut self, bytes: usize, objects: usize) -> Result<(), ManifestError> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(ManifestError::TooLarge(self.caps))?;
        self.objects = self.objects.checked_sub(objects).ok_or(ManifestError::TooComplex(self.caps))?;
        Ok(())
    }

    pub fn require_room_for(&self, bytes: usize) -> Result<(), ManifestError> {
        if bytes <= self.bytes { Ok(()) } else { Err(ManifestError::TooLarge(self.caps)) }
    }
}

/// A document's objects. serde passes no state to a stream's documents, so the type says which fields are read.
struct Document<const IS_RENDERED: bool>(Vec<Object>);

impl<'de, const IS_RENDERED: bool> Deserialize<'de> for Document<IS_RENDERED> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static OF_A_RENDERER: Shape = Shape::OneOrMany(&Shape::Packed(&RENDERED));
        let (shape, caps) =
            if IS_RENDERED { (&OF_A_RENDERER, &REPOSITORY) } else { (&IN_A_REVISION, &REVISION) };
        let mut objects = Vec::new();
        flatten(Skim { shape, room: &Cell::new(caps.kept) }.deserialize(deserializer)?, &mut objects);
        Ok(Self(objects))
    }
}

fn flatten(mut object: Value, objects: &mut Vec<Object>) {
    let text = |value: &Value| match value {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    if text(&object["kind"]).ends_with("List") && object["metadata"]["name"].is_null() {
        object = object["items"].take();
    }
    let metadata = &object["metadata"];
    match object {
        Value::Array(packed) => {
            let unpack =
                |item: Value| serde_json::from_str(item.as_str().unwrap_or_default()).unwrap_or_default();
            packed.into_iter().for_each(|item| flatten(unpack(item), objects));
        }
        Value::Null => {}
        // Nothing can find it again, and so nothing deletes it.
        _ if metadata["name"].is_null() && metadata["generateName"].is_string() => {}
        _ => {
            let reference = Reference {
                api_version: text(&object["apiVersion"]),
                kind: text(&object["kind"]),
                namespace: text(&metadata["namespace"]),
                name: text(&metadata["name"]),
            };
            objects.push(Object { reference, fields: object.to_string().into() });
        }
    }
}

/// The objects of YAML or JSON documents, with each `List` opened.
pub fn read(text: &str) -> Result<Vec<Object>, ManifestError> {
    read_within(text, &mut Allowance::default())
}

/// The same, at the cost of `allowance`.
pub fn read_within(text: &str, allowance: &mut Allowance) -> Result<Vec<Object>, ManifestError> {
    allowance.spend(text.len(), 0)?;
    let objects = match allowance.caps == &REPOSITORY {
        true => documents::<true>(text, allowance)?,
        false => documents::<false>(text, allowance)?,
    };
    let is_incomplete = |Object { reference, .. }: &Object| {
        [&reference.api_version, &reference.kind, &reference.name].iter().any(|part| part.is_empty())
    };
    allowance.spend(0, objects.len().max(1))?;
    match objects.iter().position(is_incomplete) {
        Some(index) => Err(ManifestError::Incomplete(index + 1)),
        None => Ok(objects),
    }
}

fn documents<const IS_RENDERED: bool>(
    text: &str,
    allowance: &mut Allowance,
) -> Result<Vec<Object>, ManifestError> {
    let caps = allowance.caps;
    let flat = |all: Vec<Document<IS_RENDERED>>| all.into_iter().flat_map(|document| document.0).collect();
    // JSON values in a row, as jq prints them, are not YAML.
    if IS_RENDERED
        && let Ok(all) = serde_json::Deserializer::from_str(text).into_iter().take(2 * caps.objects).collect()
    {
        return Ok(flat(all));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: 2 * caps.objects,
            max_nodes: allowance.nodes,
            max_events: 2 * allowance.nodes,
            max_depth: DEEPEST,
            max_aliases: caps.replayed,
            max_anchors: caps.replayed,
            max_merge_keys: caps.replayed,
            max_recorded_anchor_events: 5 * caps.replayed,
            max_recorded_anchor_bytes: caps.bytes / 4,
            max_total_scalar_bytes: 2 * caps.bytes,
            max_total_comment_bytes: caps.bytes,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: caps.replayed },
        // As Helm and kubectl do.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
        ignore_binary_tag_for_string: true,
        emit_comments: false,
        with_snippet: false,
    };
    let spent = Rc::new(Cell::new(0));
    let meter = spent.clone();
    // The report does not say how much the aliases stood for, so they cost what a revision's may.
    let options = options.with_budget_report(move |report| {
        meter.set(report.nodes + report.aliases.min(1) * REVISION.replayed)
    });
    let all = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| cause(&error, caps))?;
    allowance.nodes = allowance.nodes.saturating_sub(spent.get());
    Ok(flat(all))
}

fn cause(error: &Error, caps: &'static Caps) -> ManifestError {
    let said = error.to_string();
    let is_a_cap = matches!(
        error,
        Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. }
    );
    // A cap that is met inside an alias, or in the scanner, comes wrapped in another error.
    if is_a_cap
        || [skim::TOO_MUCH, "limit exceeded", "budget breached"].iter().any(|words| said.contains(words))
    {
        return ManifestError::TooComplex(caps);
    }
    if said.contains(skim::RUN_TOGETHER) {
        return ManifestError::RunTogether;
    }
    ManifestError::Syntax(error.location().map_or(1, |at| at.line()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\n";

    fn names(text: &str) -> Result<String, ManifestError> {
        Ok(read(text)?.iter().map(|object| object.reference.to_string()).collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let json = r#"{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}"#;
        for text in [
            CLAIM.to_owned(),
            CLAIM.replace('\n', "\r\n"),
            format!("\u{feff}{CLAIM}"),
            format!("---\n# Source: empty.yaml\n---\n\n---\n{CLAIM}---\n"),
            format!("{CLAIM}spec:\n  enum:\n  - =\n  - .inf\n  1: !!binary AP8=\n  replicas: {{a: b}}\n"),
            format!("{CLAIM}  labels: &labels {{a: b}}\n  labels: *labels\nspec: text\n"),
            json.to_owned(),
            format!(
                r#"{{"apiVersion": "v1", "kind": "List", "items": [{{"kind": "List", "items": [{json}]}}]}}"#
            ),
        ] {
            assert_eq!(names(&text).as_deref(), Ok("PersistentVolumeClaim data"), "{text}");
        }
    }

    #[test]
    fn what_is_past_a_cap_or_broken_is_refused_and_not_quoted() {
        let laughs: String =
            (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
        let wide = format!("a: &a [{}]\nb: [{}]\n", "x, ".repeat(1000), "*a, ".repeat(15));
        for (text, error) in [
            (" ".repeat(REVISION.bytes + 1), ManifestError::TooLarge(&REVISION)),
            (format!("a0: &a0 hunter2\n{laughs}"), ManifestError::TooComplex(&REVISION)),
            (format!("{CLAIM}{wide}---\n").repeat(200), ManifestError::TooComplex(&REVISION)),
            (format!("a: {}", "[".repeat(100_000)), ManifestError::TooComplex(&REVISION)),
            (format!("a:\n {}x", "- ".repeat(100_000)), ManifestError::TooComplex(&REVISION)),
            (
                format!("kind: List\nitems: [{}]", "{},".repeat(REVISION.kept)),
                ManifestError::TooComplex(&REVISION),
            ),
            (format!("{CLAIM}  hunter2: [\"\n"), ManifestError::Syntax(5)),
            (format!("{CLAIM}---\nhunter2\n"), ManifestError::Incomplete(2)),
        ] {
            // A main thread's stack, which is what the program has. An unoptimised parser needs more than a test's.
            let (start, reader) = (format!("{text:.80}"), std::thread::Builder::new().stack_size(8 << 20));
            assert_eq!(reader.spawn(move || names(&text)).unwrap().join().unwrap(), Err(error), "{start}");
        }
    }

    #[test]
    fn texts_that_share_an_allowance_count_as_one() {
        let (text, mut allowance) =
            (format!("{CLAIM}a: [{}]", "x,".repeat(600)), Allowance { nodes: 1000, ..Allowance::default() });
        assert!(read_within(&text, &mut allowance).is_ok());
        assert_eq!(read_within(&text, &mut allowance), Err(ManifestError::TooComplex(&REVISION)));
    }

    #[test]
    fn keeps_no_data() {
        let secret = format!(
            "{CLAIM}  annotations: {{a: hunter2}}\ndata: {{a: hunter2}}\nspec: {{values: {{a: hunter2}}}}"
        );
        assert!(!format!("{:?}", read(&secret).unwrap()).contains("hunter2"));
    }
}
