//! Finds the members of a JSON text, a few levels deep, without parsing what lies below.
//!
//! Nearly all of a request is `spec.values`, twice. serde_json validates what it skips, at several
//! times the cost of this scan, and the host has already parsed the text. Every value that a rule
//! reads still goes through serde_json.

use serde::de::DeserializeOwned;

/// The payload, its request, an object, its spec.
const LEVELS: u8 = 4;

pub struct Json<'a> {
    pub text: &'a str,
    /// An object's members, or with empty keys an array's items. Empty below [`LEVELS`].
    pub children: Vec<(String, Json<'a>)>,
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json { text: "null", children: Vec::new() };

    /// `None` when its brackets, strings or separators are broken.
    pub fn scan(text: &'a str) -> Option<Self> {
        let (json, rest) = value(text, LEVELS)?;
        rest.trim_ascii().is_empty().then_some(json)
    }

    pub fn is_null(&self) -> bool {
        self.text == "null"
    }

    pub fn is_object(&self) -> bool {
        self.text.starts_with('{')
    }

    pub fn is_array(&self) -> bool {
        self.text.starts_with('[')
    }

    /// A null member counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.children
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, json)| json)
            .filter(|json| !json.is_null())
    }

    /// serde_json's errors quote what they reject, so they are dropped.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }

    /// A member, or the default when it is absent. The error names the field and never quotes it.
    pub fn field<T: DeserializeOwned + Default>(
        &self,
        path: &str,
        key: &str,
        form: &str,
    ) -> Result<T, String> {
        self.get(key).map_or(Some(T::default()), Self::parse).ok_or_else(|| wrong(path, key, form))
    }

    /// A member that is an object, or null when it is absent.
    pub fn section(&self, path: &str, key: &str) -> Result<&Self, String> {
        static ABSENT: Json<'_> = Json::NULL;
        match self.get(key) {
            Some(json) if !json.is_object() => Err(wrong(path, key, "an object")),
            found => Ok(found.unwrap_or(&ABSENT)),
        }
    }
}

fn wrong(path: &str, key: &str, form: &str) -> String {
    format!("{path}.{key} must be {form}")
}

/// The value that `text` starts with, and what follows it.
fn value(text: &str, levels: u8) -> Option<(Json<'_>, &str)> {
    let text = text.trim_ascii_start();
    let close = match text.as_bytes().first()? {
        b'{' if levels > 0 => '}',
        b'[' if levels > 0 => ']',
        _ => {
            let (text, rest) = text.split_at_checked(length(text.as_bytes())?)?;
            return Some((Json { text, children: Vec::new() }, rest));
        }
    };
    let (mut children, mut rest) = (Vec::new(), text.get(1..)?.trim_ascii_start());
    while !rest.starts_with(close) {
        if !children.is_empty() {
            rest = rest.strip_prefix(',')?;
        }
        let mut key = String::new();
        if close == '}' {
            let (name, after) = value(rest, 0)?;
            (key, rest) = (name.parse()?, after.trim_ascii_start().strip_prefix(':')?);
        }
        let (child, after) = value(rest, levels - 1)?;
        children.push((key, child));
        rest = after.trim_ascii_start();
    }
    let (text, rest) = text.split_at_checked(text.len() - rest.len() + 1)?;
    Some((Json { text, children }, rest))
}

/// How many bytes the first value takes. This loop is where the policy spends its time.
fn length(bytes: &[u8]) -> Option<usize> {
    if !matches!(bytes.first()?, b'"' | b'{' | b'[') {
        let end = bytes.iter().position(|byte| b",]} \t\r\n".contains(byte)).unwrap_or(bytes.len());
        return (end > 0).then_some(end);
    }
    let (mut rest, mut depth) = (bytes.iter(), 0_usize);
    loop {
        match *rest.next()? {
            b'"' => loop {
                match *rest.next()? {
                    b'"' => break,
                    b'\\' => _ = rest.next(),
                    _ => {}
                }
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => continue,
        }
        if depth == 0 {
            return Some(bytes.len() - rest.len());
        }
    }
}
