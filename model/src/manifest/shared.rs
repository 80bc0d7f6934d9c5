//! Reads each document once, though two threads meet it. The two sides of a change are nearly the same text.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Allowance, ManifestError, Object, read_within};

type Reading = Arc<OnceLock<Result<Vec<Object>, ManifestError>>>;

#[derive(Default)]
pub struct SharedReader {
    hasher: RandomState,
    readings: Mutex<HashMap<u64, Reading>>,
}

impl SharedReader {
    /// As [`read_within`].
    pub fn read(&self, text: &str, allowance: &mut Allowance) -> Result<Vec<Object>, ManifestError> {
        let documents = documents(text);
        allowance.spend(text.len(), documents.len())?;
        let mut own = Allowance::for_a_repository();
        // It first reads all that the other thread has not begun, and only then waits for the rest.
        let mut readings = Vec::new();
        for document in &documents {
            let (reading, is_new) = self.claim(document);
            let has_failed = is_new && reading.get_or_init(|| read_within(document, &mut own)).is_err();
            readings.push(reading);
            if has_failed {
                break;
            }
        }
        let mut objects = Vec::new();
        for (index, (reading, document)) in readings.iter().zip(&documents).enumerate() {
            let lines_before =
                || documents[..index].iter().map(|it| it.matches('\n').count() as u64).sum::<u64>();
            match reading.get_or_init(|| read_within(document, &mut own)) {
                Ok(found) => objects.extend_from_slice(found),
                Err(ManifestError::Syntax(line)) => return Err(ManifestError::Syntax(lines_before() + line)),
                Err(ManifestError::Incomplete(number)) => {
                    return Err(ManifestError::Incomplete(objects.len() + number));
                }
                Err(error) => return Err(*error),
            }
        }
        allowance.spend(0, objects.len().saturating_sub(documents.len()))?;
        Ok(objects)
    }

    fn claim(&self, document: &str) -> (Reading, bool) {
        let key = self.hasher.hash_one(document);
        match self.readings.lock().unwrap_or_else(PoisonError::into_inner).entry(key) {
            Entry::Occupied(known) => (known.get().clone(), false),
            Entry::Vacant(new) => (new.insert(Reading::default()).clone(), true),
        }
    }
}

/// YAML allows a line of `---` nowhere but at the start of a document. A directive belongs to the one that follows it.
fn documents(text: &str) -> Vec<&str> {
    let (mut all, mut start, mut at, mut has_directive) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        if line.trim_end() == "---" && !std::mem::take(&mut has_directive) && at > start {
            all.push(&text[start..at]);
            start = at;
        }
        has_directive |= line.starts_with('%');
        at += line.len();
    }
    all.push(&text[start..]);
    all
}

#[test]
fn it_reads_as_one_text_would_be_read() {
    let claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\n";
    let reader = SharedReader::default();
    for text in [
        format!("{claim}---\n{claim}--- \r\n---\n"),
        format!("%YAML 1.2\n---\n{claim}note: |\n  ---\n"),
        format!("{claim}---\n{claim}  a: [\"\n"),
        format!("{claim}---\n{claim}---\nkind: Nameless\n"),
    ] {
        let [mut whole, mut shared] = [(); 2].map(|()| Allowance::for_a_repository());
        assert_eq!(reader.read(&text, &mut shared), read_within(&text, &mut whole), "{text}");
    }
}
