//! Finds the guard's installs, and the settings that each publishes.
//!
//! An install grants every user one made-up URL that names its ConfigMap. The user's own rules show that, and only
//! a ClusterRoleBinding can put it there, so no tenant can imitate an install and nobody needs a right to look.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::{ApiResult, Cluster, Path};
use crate::release::Key;

const URL_PREFIX: &str = "/helmrelease-guard/";
/// No namespace can have this name, so no RoleBinding adds to the answer.
const NOWHERE: &str = "helmrelease-guard.invalid";

impl Cluster {
    /// The ConfigMap of each install, which is in its namespace.
    pub async fn installs(&self) -> ApiResult<BTreeSet<Key>> {
        let path = Path::of("authorization.k8s.io/v1", None, "selfsubjectrulesreviews");
        let review: SelfSubjectRulesReview =
            self.write(Method::POST, &path, &json!({"spec": {"namespace": NOWHERE}})).await?;
        let rules = review.status.into_iter().flat_map(|status| status.non_resource_rules);
        let urls = rules.flat_map(|rule| rule.non_resource_urls.unwrap_or_default());
        Ok(urls
            .filter_map(|url| {
                url.strip_prefix(URL_PREFIX)?
                    .split_once('/')
                    .map(|(namespace, name)| Key::new(namespace, name))
            })
            .collect())
    }

    pub async fn published(&self, install: &Key) -> ApiResult<Option<BTreeMap<String, String>>> {
        let path = Path::of("v1", Some(&install.namespace), "configmaps").join(&install.name);
        Ok(self.get::<ConfigMap>(&path).await?.and_then(|config_map| config_map.data))
    }
}
