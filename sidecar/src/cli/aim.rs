//! Aims a printed command at the cluster that this one was aimed at.

use helmrelease::text::shell_word;

use super::args::Global;

/// Each is our flag, Helm's flag for the same, and the value.
pub struct Aim(Vec<(&'static str, &'static str, String)>);

impl Aim {
    pub fn of(global: &Global) -> Self {
        let flags = (global
            .kubeconfig
            .iter()
            .map(|path| ("--kubeconfig", "--kubeconfig", path.display().to_string())))
        .chain(global.context.iter().map(|name| ("--context", "--kube-context", name.clone())))
        .chain(global.user.iter().map(|name| ("--as", "--kube-as-user", name.clone())))
        .chain(global.groups.iter().map(|name| ("--as-group", "--kube-as-group", name.clone())));
        Self(flags.collect())
    }

    /// It also names the plugin as it was called.
    pub fn command(&self, command: &str) -> String {
        let flags = |for_helm: bool| {
            let flag = |(ours, helms, value): &(&str, &str, String)| {
                format!(" {}={}", if for_helm { helms } else { ours }, shell_word(value))
            };
            self.0.iter().map(flag).collect::<String>()
        };
        // A command for a tenant's cluster brings its own kubeconfig.
        if command.starts_with('(') {
            return command.to_owned();
        }
        let mut starts_command = true;
        let words = command.split(' ').map(|word| {
            let aimed = match word {
                "kubectl" if starts_command => format!("kubectl{}", flags(false)),
                "flux" if starts_command => format!("flux{}", flags(false)),
                "helm" if starts_command => format!("helm{}", flags(true)),
                "helmrelease-guard" if starts_command => format!("{}{}", program(), flags(false)),
                _ => word.to_owned(),
            };
            starts_command = matches!(word, "|" | "&&");
            aimed
        });
        words.collect::<Vec<String>>().join(" ")
    }
}

fn program() -> &'static str {
    let called_as = std::env::args_os().next().unwrap_or_default();
    let file = std::path::Path::new(&called_as).file_name().unwrap_or_default();
    if file.to_string_lossy().starts_with("kubectl-") {
        "kubectl helmrelease-guard"
    } else {
        "helmrelease-guard"
    }
}
