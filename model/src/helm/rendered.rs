//! What a revision installed. Each list has a cap, since a few kilobytes can inflate to millions of entries.

use std::fmt;
use std::marker::PhantomData;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{RecordError, inflate, origin};
use crate::release::Key;

#[derive(Deserialize)]
pub struct Rendered {
    pub namespace: String,
    #[serde(default)]
    pub manifest: String,
    /// Every revision has it, so what lacks it is no revision of an empty chart.
    #[serde(rename = "info")]
    _info: IgnoredAny,
    hooks: Option<Capped<Hook, 10_000>>,
    chart: Option<ChartFiles>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    manifest: String,
    delete_policies: Option<Capped<String, 16>>,
}

#[derive(Deserialize)]
struct ChartFiles {
    files: Option<Capped<ChartFile, 10_000>>,
}

#[derive(Deserialize)]
struct ChartFile {
    name: String,
    data: Option<String>,
}

struct Capped<T, const MOST: usize>(Vec<T>);

impl Rendered {
    pub fn read(payload: &[u8]) -> Result<Self, RecordError> {
        serde_json::from_slice(&inflate(payload)?).map_err(|_| RecordError::Json)
    }

    /// The HelmRelease whose labels its manifest carries.
    pub fn origin(&self) -> Option<Key> {
        origin(&self.manifest)
    }

    /// The manifests of the hooks that no policy deletes once they have succeeded.
    pub fn lasting_hooks(&self) -> impl Iterator<Item = &str> {
        let lasts = |hook: &&Hook| {
            hook.delete_policies.iter().flat_map(|it| &it.0).all(|policy| policy != "hook-succeeded")
        };
        self.hooks.iter().flat_map(|hooks| &hooks.0).filter(lasts).map(|hook| hook.manifest.as_str())
    }

    /// The chart's own `crds/`. Helm stores no sub-chart's files.
    pub fn crd_files(&self) -> impl Iterator<Item = String> {
        let files = self.chart.iter().flat_map(|chart| &chart.files).flat_map(|files| &files.0);
        let is_manifest = |name: &str| [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end));
        files
            .filter(move |file| file.name.starts_with("crds/") && is_manifest(&file.name))
            .filter_map(|file| String::from_utf8(STANDARD.decode(file.data.as_ref()?).ok()?).ok())
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for Capped<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(UpTo(MOST, PhantomData)).map(Self)
    }
}

struct UpTo<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for UpTo<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a list of at most {}", self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element()? {
            if kept.len() == self.0 {
                return Err(A::Error::invalid_length(self.0 + 1, &self));
            }
            kept.push(item);
        }
        Ok(kept)
    }
}
