//! From what the API server answered to the state of one rule.

use helmrelease::refusal::PROBE_ANSWER;
use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, MutatingWebhook, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{Fault, Fix, Mechanism, Rule, State};

/// What became of a probe.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The module refused it, and gave this revision.
    Refused(String),
    Passed,
    /// The webhook could not be called, or something else than the module answered for it.
    Broken,
    /// Something else stopped it first, or the API server did not answer.
    Inconclusive,
    NothingToProbe,
}

/// A ClusterAdmissionPolicy.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Declared {
    spec: DeclaredSpec,
    status: DeclaredStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeclaredSpec {
    policy_server: String,
    mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeclaredStatus {
    policy_status: String,
}

/// The name that Kubewarden gives a policy's MutatingWebhookConfiguration.
pub fn configuration_of(policy: &str) -> String {
    format!("clusterwide-{policy}")
}

impl Answer {
    /// An outage refuses too, and so may any other webhook.
    pub fn of_refusal(policy: &str, message: &str) -> Self {
        let webhook = format!("webhook \"{}.kubewarden.admission\"", configuration_of(policy));
        match message.split_once(&webhook).map(|(_, rest)| rest.split_once(PROBE_ANSWER)) {
            Some(Some((_, revision))) => Self::Refused(revision.trim().to_owned()),
            Some(None) => Self::Broken,
            None => Self::Inconclusive,
        }
    }
}

impl Declared {
    pub fn monitors(&self) -> bool {
        self.spec.mode == "monitor"
    }
}

impl Rule {
    fn enforced(kind: Mechanism, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            state: State::Enforced,
            fault: None,
            namespace_selectors: Vec::new(),
            object_selectors: Vec::new(),
        }
    }

    /// `what` reads on from its name.
    fn but(self, state: State, what: &str, fix: Fix) -> Self {
        let cause = format!("{:?} {} {what}", self.kind, self.name);
        Self { state, fault: Some(Fault { cause, fix }), ..self }
    }

    fn within(mut self, namespaces: Option<&LabelSelector>, objects: Option<&LabelSelector>) -> Self {
        let narrows = |it: &&LabelSelector| **it != LabelSelector::default();
        self.namespace_selectors.extend(namespaces.filter(narrows).cloned());
        self.object_selectors.extend(objects.filter(narrows).cloned());
        self
    }

    pub fn unread(kind: Mechanism, name: &str) -> Self {
        Self::enforced(kind, name).but(State::Unknown, "could not be read by the sidecar", Fix::Sidecar)
    }

    pub fn of_policy(
        name: &str,
        policy: Option<ValidatingAdmissionPolicy>,
        binding: Option<ValidatingAdmissionPolicyBinding>,
        monitors: bool,
    ) -> Self {
        let rule = Self::enforced(Mechanism::ValidatingAdmissionPolicy, name);
        let Some(policy) = policy.and_then(|it| it.spec).filter(|it| it.validations.is_some()) else {
            return rule.but(State::Absent, "is missing", Fix::Restore);
        };
        let is_its_own = |policy: &Option<String>| policy.as_deref() == Some(name);
        let Some(binding) = binding.and_then(|it| it.spec).filter(|it| is_its_own(&it.policy_name)) else {
            return rule.but(State::Absent, "has no binding, and so refuses nothing", Fix::Restore);
        };
        let narrow = |rule: Self, scope: &MatchResources| {
            rule.within(scope.namespace_selector.as_ref(), scope.object_selector.as_ref())
        };
        let rule = policy.match_constraints.iter().chain(&binding.match_resources).fold(rule, narrow);
        match binding.validation_actions.iter().flatten().any(|action| action == "Deny") {
            true => rule,
            false if monitors => rule.but(State::Monitoring, "only warns", Fix::Enforce),
            false => rule.but(State::Monitoring, "has a binding that does not deny", Fix::Restore),
        }
    }

    /// For a policy that Kubewarden has not registered with the API server.
    pub fn of_no_webhook(name: &str, declared: Option<&Declared>) -> Self {
        let rule = Self::enforced(Mechanism::ClusterAdmissionPolicy, name);
        let Some(Declared { spec, status }) = declared else {
            return rule.but(State::Absent, "is missing", Fix::Restore);
        };
        let server = &spec.policy_server;
        match status.policy_status.as_str() {
            "scheduled" | "unscheduled" => {
                rule.but(State::Absent, &format!("is off, since there is no PolicyServer {server}"), Fix::Restore)
            }
            "pending" => rule.but(
                State::Absent,
                &format!("is off, since the Pods of PolicyServer {server} are not ready, as when the module cannot be pulled"),
                Fix::Server(server.clone()),
            ),
            _ => rule.but(
                State::Absent,
                "has no webhook: Kubewarden's controller has not registered one",
                Fix::Server(server.clone()),
            ),
        }
    }

    pub fn of_webhook(name: &str, declared: &Declared, webhook: &MutatingWebhook, answer: &Answer) -> Self {
        let rule = Self::enforced(Mechanism::ClusterAdmissionPolicy, name)
            .within(webhook.namespace_selector.as_ref(), webhook.object_selector.as_ref());
        let server = &declared.spec.policy_server;
        let fails_open = webhook.failure_policy.as_deref() == Some("Ignore");
        let is_down = format!(
            "gets no answer from PolicyServer {server}, whose Pods are down or cannot pull or load the module"
        );
        match answer {
            Answer::Refused(_) => rule,
            Answer::Passed | Answer::NothingToProbe if declared.monitors() => {
                rule.but(State::Monitoring, "only logs", Fix::Enforce)
            }
            Answer::NothingToProbe => Self { state: State::NothingInScope, ..rule },
            Answer::Broken => rule.but(State::Unreachable, &is_down, Fix::Server(server.clone())),
            Answer::Passed if fails_open => rule.but(State::Unreachable, &is_down, Fix::Server(server.clone())),
            Answer::Passed => rule.but(
                State::Absent,
                "lets the test through, so its server runs another or an older module",
                Fix::Server(server.clone()),
            ),
            Answer::Inconclusive => rule.but(
                State::Unknown,
                "could not be tested: the API server refused the dry run for another reason, or did not answer",
                Fix::Sidecar,
            ),
        }
    }
}

#[test]
fn only_the_modules_own_words_from_that_very_webhook_count() {
    let denied = |policy: &str, text: &str| {
        format!("admission webhook \"clusterwide-{policy}.kubewarden.admission\" denied the request: {text}")
    };
    let ours = format!("{PROBE_ANSWER}abc");
    for (message, expected) in [
        (denied("guard", &ours), Answer::Refused("abc".to_owned())),
        (denied("guard-bookkeeping", &ours), Answer::Inconclusive),
        (denied("guard", "internal server error: the guest trapped"), Answer::Broken),
        ("failed calling webhook \"clusterwide-guard.kubewarden.admission\": EOF".to_owned(), Answer::Broken),
        ("helmreleases is forbidden".to_owned(), Answer::Inconclusive),
    ] {
        assert_eq!(Answer::of_refusal("guard", &message), expected, "{message}");
    }
}
