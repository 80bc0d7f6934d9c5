//! Names as users type them.

use guard_model::object::Kind;
use guard_model::release::Key;

/// NAME, or as kubectl takes and prints it: KIND/NAME.
pub fn release_name(text: &str) -> Result<String, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("hr", text));
    let kind = kind.to_ascii_lowercase();
    match kind.strip_suffix(".helm.toolkit.fluxcd.io").unwrap_or(&kind) {
        "hr" | "helmrelease" | "helmreleases" => object_name(name),
        _ => Err("write NAME or hr/NAME, and give the namespace with -n"),
    }
}

/// The kind, in lower case, and the name.
pub fn any_name(text: &str) -> Result<(String, String), &'static str> {
    match (release_name(text), text.split_once('/')) {
        (Ok(name), _) => Ok(("hr".to_owned(), name)),
        (_, Some((_, name))) if name.contains('/') => {
            Err("write NAME or KIND/NAME, and give the namespace with -n")
        }
        (_, Some((kind, name))) => Ok((kind.to_ascii_lowercase(), object_name(name)?)),
        (Err(cause), None) => Err(cause),
    }
}

pub fn namespaced_name(text: &str) -> Result<Key, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
    Ok(Key { namespace: object_name(namespace)?, name: object_name(name)? })
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it must not be blank") } else { Ok(text.trim().to_owned()) }
}

/// An empty name would address the whole collection.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    match text.bytes().next().is_some_and(is_plain)
        && text.bytes().all(|byte| is_plain(byte) || b"-.".contains(&byte))
    {
        true => Ok(text.to_owned()),
        false => Err("a Kubernetes name has only lower-case letters, digits, - and ."),
    }
}

/// A HelmRelease as above, or ks/NAME.
pub fn pausable_name(text: &str) -> Result<(Kind, String), &'static str> {
    let (kind, name) = any_name(text)?;
    match kind.strip_suffix(".kustomize.toolkit.fluxcd.io").unwrap_or(&kind) {
        "hr" => Ok((Kind::Release, name)),
        "ks" | "kustomization" | "kustomizations" => Ok((Kind::Kustomization, name)),
        _ => Err("write NAME, hr/NAME or ks/NAME, and give the namespace with -n"),
    }
}
