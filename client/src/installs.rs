//! Finds the guard's installs, and the settings that each publishes.
//!
//! An install grants every user one made-up URL that names its ConfigMap. The user's own rules show that, and only
//! a ClusterRoleBinding can put it there, so no tenant can imitate an install and nobody needs a right to look.

use std::collections::BTreeSet;

use http::Method;
use k8s_openapi::api::authorization::v1::{SelfSubjectRulesReview, SubjectRulesReviewStatus};
use serde_json::json;

use super::{ApiResult, Cluster, Path};
use guard_model::release::Key;

const URL_PREFIX: &str = "/helmrelease-guard/";
/// No namespace can have this name, so no RoleBinding adds to the answer.
const NOWHERE: &str = "helmrelease-guard.invalid";

impl Cluster {
    /// What this user may do in every namespace.
    pub async fn own_rules(&self) -> ApiResult<SubjectRulesReviewStatus> {
        let path = Path::of("authorization.k8s.io/v1", None, "selfsubjectrulesreviews");
        let review: SelfSubjectRulesReview =
            self.write(Method::POST, &path, &json!({"spec": {"namespace": NOWHERE}})).await?;
        Ok(review.status.unwrap_or_default())
    }

    /// The ConfigMap of each install, which is in its namespace.
    pub async fn installs(&self) -> ApiResult<BTreeSet<Key>> {
        let rules = self.own_rules().await?.non_resource_rules.into_iter();
        let urls = rules.flat_map(|rule| rule.non_resource_urls.unwrap_or_default());
        Ok(urls
            .filter_map(|url| {
                url.strip_prefix(URL_PREFIX)?
                    .split_once('/')
                    .map(|(namespace, name)| Key::new(namespace, name))
            })
            .collect())
    }
}
