//! Tests the admission rules, and publishes the result.

use std::collections::HashSet;

use futures::future::join_all;
use helmrelease::keys;
use http::Method;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::core::Selector;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::marks::{self, collection};
use super::{ApiError, ApiResult, Cluster, FIELD_MANAGER, METADATA, Path};
use guard_model::enforcement::judge::{Answer, Declared, configuration_of};
use guard_model::enforcement::{Mechanism, Rule, State, Test};
use guard_model::object::{Kind, Target, key_of};
use guard_model::release::Key;
use guard_model::timing::TEST_EVERY;

const DATA_KEY: &str = "state.json";
const USER_AGENT: &str = "helmrelease-guard-self-test";
/// One release may be too large for the policy server, or be refused by another webhook.
const SUBJECTS: usize = 3;

/// What the chart has installed.
#[derive(Clone, Default)]
pub struct Installed {
    /// ClusterAdmissionPolicies.
    pub webhooks: Vec<String>,
    /// ValidatingAdmissionPolicies, each with a binding of the same name.
    pub policies: Vec<String>,
    /// The policy's setting of that name.
    pub revision: String,
    pub monitors: bool,
}

impl Installed {
    pub fn is_as_meant(&self, rule: &Rule) -> bool {
        rule.state.is_on() || (rule.state == State::Monitoring && self.monitors)
    }
}

pub struct Tester<'a> {
    pub cluster: Cluster,
    installed: &'a Installed,
    /// The releases that it probes, so that it need not list them each time.
    subjects: Vec<Key>,
    listed_at: Instant,
    /// In the last test, a module answered with another revision.
    pub is_outdated: bool,
}

fn admission(resource: &str, name: &str) -> Path {
    Path::of("admissionregistration.k8s.io/v1", None, resource).join(name)
}

fn unread(kind: Mechanism, name: &str, error: &ApiError) -> Rule {
    tracing::warn!(rule = name, %error, "cannot test an admission rule");
    Rule::unread(kind, name)
}

impl<'a> Tester<'a> {
    pub fn new(cluster: &Cluster, installed: &'a Installed) -> Self {
        let cluster = Cluster { user_agent: USER_AGENT, ..cluster.clone() };
        Self { cluster, installed, subjects: Vec::new(), listed_at: Instant::now(), is_outdated: false }
    }

    pub async fn test(&mut self) -> Vec<Rule> {
        let mut rules = Vec::new();
        self.is_outdated = false;
        for name in &self.installed.webhooks {
            let rule = self.webhook(name).await;
            rules.push(rule.unwrap_or_else(|error| unread(Mechanism::ClusterAdmissionPolicy, name, &error)));
        }
        let policy = async |name: &String| {
            let rule = self.policy(name).await;
            rule.unwrap_or_else(|error| unread(Mechanism::ValidatingAdmissionPolicy, name, &error))
        };
        rules.extend(join_all(self.installed.policies.iter().map(policy)).await);
        rules
    }

    async fn policy(&self, name: &str) -> ApiResult<Rule> {
        let policy = self.cluster.get(&admission("validatingadmissionpolicies", name)).await?;
        let binding = self.cluster.get(&admission("validatingadmissionpolicybindings", name)).await?;
        Ok(Rule::of_policy(name, policy, binding, self.installed.monitors))
    }

    async fn webhook(&mut self, name: &str) -> ApiResult<Rule> {
        let path = Path::of("policies.kubewarden.io/v1", None, "clusteradmissionpolicies").join(name);
        let declared: Option<Declared> = self.cluster.get(&path).await?;
        let configuration: Option<MutatingWebhookConfiguration> =
            self.cluster.get(&admission("mutatingwebhookconfigurations", &configuration_of(name))).await?;
        let Some(webhook) = configuration.and_then(|it| it.webhooks?.into_iter().next()) else {
            return Ok(Rule::of_no_webhook(name, declared.as_ref()));
        };
        let declared = declared.unwrap_or_default();
        let mut answer = self.probe_each(name).await;
        let may_have_left_its_scope = matches!(answer, Answer::Passed | Answer::Inconclusive)
            && !declared.monitors()
            && self.listed_at.elapsed() >= TEST_EVERY;
        if answer == Answer::NothingToProbe || may_have_left_its_scope {
            (self.subjects, self.listed_at) = (self.in_scope(&webhook).await?, Instant::now());
            answer = self.probe_each(name).await;
        }
        self.is_outdated |=
            matches!(&answer, Answer::Refused(revision) if *revision != self.installed.revision);
        Ok(Rule::of_webhook(name, &declared, &webhook, &answer))
    }

    /// The answer that says most.
    async fn probe_each(&self, policy: &str) -> Answer {
        let (mut best, patch) =
            (Answer::NothingToProbe, json!({"metadata": {"annotations": {keys::PROBE: policy}}}));
        for subject in &self.subjects {
            let path = marks::path(&Target::release(subject.clone()));
            let uri = format!("{path}?dryRun=All&fieldManager={FIELD_MANAGER}");
            let error =
                match self.cluster.call::<IgnoredAny>(Method::PATCH, uri, METADATA, Some(&patch)).await {
                    Ok(_) => return Answer::Passed,
                    Err(error) if error.is_not_found() => continue,
                    Err(error) => error,
                };
            match Answer::of_refusal(policy, &error.message) {
                refused @ Answer::Refused(_) => return refused,
                answer if best != Answer::Broken => best = answer,
                _ => {}
            }
            tracing::warn!(policy, release = %subject, %error, "a probe failed");
            // More waiting would make the result too old to count.
            if error.code.is_none() {
                break;
            }
        }
        best
    }

    async fn in_scope(&self, webhook: &MutatingWebhook) -> ApiResult<Vec<Key>> {
        let text = |selector: &Option<LabelSelector>| {
            let selector = Selector::try_from(selector.clone().unwrap_or_default());
            selector.map(|it| it.to_string()).map_err(|error| ApiError::unanswered(error.to_string()))
        };
        let mut namespaces = HashSet::new();
        let keep = |namespace: ObjectMeta| namespaces.extend(namespace.name);
        self.cluster
            .list_metadata(&collection(&Kind::Namespace, ""), &text(&webhook.namespace_selector)?, keep)
            .await?;
        let pick =
            |release: ObjectMeta| Some(key_of(&release)).filter(|key| namespaces.contains(&key.namespace));
        let labels = text(&webhook.object_selector)?;
        self.cluster.first_metadata(&collection(&Kind::Release, ""), &labels, SUBJECTS, pick).await
    }
}

impl Cluster {
    pub async fn publish_test(&self, key: &Key, test: &Test) -> ApiResult<()> {
        self.put_config_map(key, &json!({}), &json!({DATA_KEY: json!(test).to_string()})).await
    }

    pub async fn published_test(&self, key: &Key) -> ApiResult<Option<Test>> {
        let found = self.config_map(key).await?;
        Ok(found.and_then(|it| serde_json::from_str(it.data?.get(DATA_KEY)?).ok()))
    }
}
