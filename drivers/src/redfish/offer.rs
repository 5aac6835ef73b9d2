//! What a resource says of one of its actions, in annotations and in an ActionInfo.

use ironlease_types::Cause;
use serde_json::Value;
use url::Url;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError};
use crate::DriverError;

pub struct Offer {
    pub target: Option<Url>,
    action: Value,
    parameters: Vec<Value>,
}

impl Offer {
    /// `name` is such as `ComputerSystem.Reset`.
    pub async fn read(client: &mut Client<'_>, owner: &Reply, name: &str) -> Pass<Self> {
        let at = format!("/Actions/#{name}");
        let info = match owner.link(&format!("{at}/@Redfish.ActionInfo")).ok().flatten() {
            Some(url) => match client.get(&url).await {
                // The action may work without its description.
                Err(PassError::Transient(evidence) | PassError::Fatal(DriverError::Failed(evidence)))
                    if matches!(
                        evidence.cause,
                        Cause::BmcError | Cause::BmcBadReply | Cause::BmcLoginRefused
                    ) =>
                {
                    None
                }
                read => read?,
            },
            None => None,
        };
        Ok(Self {
            target: owner.link(&format!("{at}/target"))?,
            action: owner.body.pointer(&at).cloned().unwrap_or_default(),
            parameters: info.and_then(|info| info.body["Parameters"].as_array().cloned()).unwrap_or_default(),
        })
    }

    fn parameter(&self, name: &str) -> Option<&Value> {
        self.parameters.iter().find(|parameter| parameter["Name"] == name)
    }

    pub fn lists(&self, parameter: &str) -> bool {
        self.parameter(parameter).is_some()
    }

    pub fn requires(&self, parameter: &str) -> bool {
        self.parameter(parameter).is_some_and(|it| it["Required"] == true)
    }

    /// Empty if the BMC does not say.
    pub fn allowed(&self, parameter: &str) -> Vec<&str> {
        let annotated = self.action[format!("{parameter}@Redfish.AllowableValues")].as_array();
        let described = self.parameter(parameter).and_then(|it| it["AllowableValues"].as_array());
        let values = annotated.filter(|values| !values.is_empty()).or(described);
        values.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    /// The first of `values` that is not ruled out.
    pub fn choose<'v>(&self, parameter: &str, values: &[&'v str]) -> Option<&'v str> {
        let allowed = self.allowed(parameter);
        values.iter().copied().find(|value| allowed.is_empty() || allowed.contains(value))
    }
}
