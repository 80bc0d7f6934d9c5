use helmrelease::HelmRelease;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// Allow, with these annotations, finalizers and suspension.
    Change {
        release: HelmRelease,
        warning: Option<String>,
    },
    Deny {
        rule: Rule,
        message: String,
    },
}

/// The rules that can deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Check,
    Own,
    Keep,
    Intent,
    Stay,
    Half,
    /// Flux's finalizer stays on a deleting release, for the sidecar's look or for the uninstall.
    Hold,
}

pub fn deny(rule: Rule, message: String) -> Verdict {
    Verdict::Deny { rule, message }
}

/// Allows `sent` as `wanted`. The warning is given only if they differ.
pub fn change(sent: &HelmRelease, wanted: HelmRelease, warning: Option<String>) -> Verdict {
    if wanted == *sent { Verdict::Allow } else { Verdict::Change { release: wanted, warning } }
}
