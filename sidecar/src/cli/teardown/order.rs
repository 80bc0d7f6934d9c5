//! The order in which releases may go: dependents before what they depend on.

use crate::plan::Config;
use crate::release::Release;

/// A release that must go first. A cluster's releases go before the release that provides it.
pub fn blocker<'a>(release: &Release, among: &'a [Release], config: &Config) -> Option<&'a Release> {
    let provides = |child: &Release| config.provider(child) == Some(&release.name);
    among.iter().find(|other| other.dependencies().any(|needed| needed == release.key()) || provides(other))
}

/// Groups that can each go once the one before has gone, or the names along a cycle.
pub fn waves(releases: &[Release], config: &Config) -> Result<Vec<Vec<Release>>, Vec<String>> {
    let (mut waves, mut left) = (Vec::new(), releases.to_vec());
    while let Some(first) = left.first() {
        let (free, blocked): (Vec<Release>, Vec<Release>) =
            left.iter().cloned().partition(|release| blocker(release, &left, config).is_none());
        if free.is_empty() {
            return Err(cycle(first, &left, config));
        }
        waves.push(free);
        left = blocked;
    }
    Ok(waves)
}

/// Every release here has a blocker, so following them must come round.
fn cycle(start: &Release, among: &[Release], config: &Config) -> Vec<String> {
    let mut path: Vec<String> = Vec::new();
    for release in std::iter::successors(Some(start), |release| blocker(release, among, config)) {
        let earlier = path.iter().position(|name| *name == release.name);
        path.push(release.name.clone());
        if let Some(earlier) = earlier {
            path.drain(..earlier);
            break;
        }
    }
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::release::tests::read;

    fn order(edges: &[(&str, &str)]) -> Result<String, String> {
        let release = |(name, needs): &(&str, &str)| {
            let needs = needs.split_whitespace().map(|id| id.split_once('/').unwrap_or(("", id)));
            let needs: Vec<_> =
                needs.map(|(namespace, name)| json!({"namespace": namespace, "name": name})).collect();
            read(json!({"metadata": {"name": name}, "spec": {"dependsOn": needs}}))
        };
        let names =
            |wave: &Vec<Release>| wave.iter().map(|release| release.name.as_str()).collect::<String>();
        let waves = waves(&edges.iter().map(release).collect::<Vec<_>>(), &Config::default());
        waves
            .map(|waves| waves.iter().map(names).collect::<Vec<_>>().join(" "))
            .map_err(|cycle| cycle.join(">"))
    }

    #[test]
    fn dependents_go_first() {
        assert_eq!(
            order(&[("a", ""), ("b", "a"), ("c", "apps/b a"), ("d", "elsewhere/c gone")]).unwrap(),
            "cd b a"
        );
    }

    #[test]
    fn a_cycle_is_named_without_its_tail() {
        assert_eq!(order(&[("a", ""), ("b", "a c"), ("c", "d"), ("d", "b")]).unwrap_err(), "b>c>d>b");
        assert_eq!(order(&[("a", "a")]).unwrap_err(), "a>a");
    }
}
