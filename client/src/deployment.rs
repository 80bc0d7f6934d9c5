//! The sidecar's own Deployment.

use k8s_openapi::api::apps::v1::Deployment;

use super::{ApiResult, Cluster, Path};
use guard_model::release::Key;
use guard_model::selector::Selector;

pub fn path(key: &Key) -> Path {
    Path::of("apps/v1", Some(&key.namespace), "deployments").join(&key.name)
}

impl Cluster {
    /// Whether another sidecar will take over this shard's fences.
    pub async fn wants_a_sidecar(&self, key: &Key, shard: &Selector) -> ApiResult<bool> {
        let deployment: Option<Deployment> = self.get(&path(key)).await?;
        let staying = deployment.filter(|deployment| deployment.metadata.deletion_timestamp.is_none());
        let spec = staying.and_then(|deployment| deployment.spec).filter(|spec| spec.replicas != Some(0));
        let containers = spec.and_then(|spec| spec.template.spec).into_iter().flat_map(|pod| pod.containers);
        Ok(containers.filter_map(|container| container.args).any(|args| serves(&args, shard)))
    }
}

/// The next sidecar may be of a later version, so only these arguments are read.
fn serves(args: &[String], shard: &Selector) -> bool {
    let is_flag = |arg: &&String| *arg == "--selector" || *arg == "-l";
    let selector = args.iter().find_map(|arg| arg.strip_prefix("--selector="));
    let selector = selector.or(args.iter().skip_while(|arg| !is_flag(arg)).nth(1).map(String::as_str));
    let has = |word: &str| args.iter().any(|arg| arg == word);
    has("run")
        && !has("--dry-run")
        && selector
            .unwrap_or_default()
            .parse::<Selector>()
            .is_ok_and(|next| next.selects_all() || next.to_string() == shard.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sidecar_that_writes_to_the_same_releases_takes_over() {
        for (args, takes_over) in [
            ("run --selector=a=b", true),
            ("run -l a=b --new-flag", true),
            ("run", true),
            ("run --selector a=c", false),
            ("run --selector=a=b --dry-run", false),
            ("proxy", false),
        ] {
            let args: Vec<String> = args.split(' ').map(String::from).collect();
            assert_eq!(serves(&args, &"a=b".parse().unwrap()), takes_over, "{args:?}");
        }
    }
}
