//! Ironic's provision state machine.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Enroll,
    Verifying,
    Manageable,
    Cleaning,
    #[serde(rename = "clean failed")]
    #[strum(serialize = "clean failed")]
    CleanFailed,
    Available,
    Deploying,
    #[serde(rename = "deploy failed")]
    #[strum(serialize = "deploy failed")]
    DeployFailed,
    Active,
    Deleting,
    /// An undeploy failed.
    Error,
    #[serde(rename = "clean wait")]
    #[strum(serialize = "clean wait")]
    CleanWait,
    #[serde(rename = "clean hold")]
    #[strum(serialize = "clean hold")]
    CleanHold,
    #[serde(rename = "wait call-back")]
    #[strum(serialize = "wait call-back")]
    DeployWait,
    #[serde(rename = "deploy hold")]
    #[strum(serialize = "deploy hold")]
    DeployHold,
    Inspecting,
    #[serde(rename = "inspect wait")]
    #[strum(serialize = "inspect wait")]
    InspectWait,
    #[serde(rename = "inspect failed")]
    #[strum(serialize = "inspect failed")]
    InspectFailed,
    Adopting,
    #[serde(rename = "adopt failed")]
    #[strum(serialize = "adopt failed")]
    AdoptFailed,
    Rescuing,
    #[serde(rename = "rescue wait")]
    #[strum(serialize = "rescue wait")]
    RescueWait,
    Rescue,
    #[serde(rename = "rescue failed")]
    #[strum(serialize = "rescue failed")]
    RescueFailed,
    Unrescuing,
    #[serde(rename = "unrescue failed")]
    #[strum(serialize = "unrescue failed")]
    UnrescueFailed,
    Servicing,
    #[serde(rename = "service wait")]
    #[strum(serialize = "service wait")]
    ServiceWait,
    #[serde(rename = "service hold")]
    #[strum(serialize = "service hold")]
    ServiceHold,
    #[serde(rename = "service failed")]
    #[strum(serialize = "service failed")]
    ServiceFailed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Manage,
    Provide,
    Deploy,
    Rebuild,
    Undeploy,
    Abort,
}

impl State {
    /// Where a verb leads. An abort gets there once the owner has stopped the machine.
    pub fn after(self, verb: Verb) -> Option<Self> {
        use State::*;
        use Verb::*;
        match (self, verb) {
            (Enroll, Manage) => Some(Verifying),
            (Available | CleanFailed, Manage) => Some(Manageable),
            (Manageable, Provide) => Some(Cleaning),
            (Available | DeployFailed, Deploy) => Some(Deploying),
            (Active | DeployFailed | Error, Rebuild) => Some(Deploying),
            (Active | DeployFailed | Error, Undeploy) => Some(Deleting),
            (Verifying | Cleaning | Deploying, Abort) => Some(self.on_failure()),
            _ => None,
        }
    }

    pub fn allowed_verbs(self) -> impl Iterator<Item = Verb> {
        Verb::iter().filter(move |&verb| self.after(verb).is_some())
    }

    /// Where a failed operation leaves the node.
    pub fn on_failure(self) -> Self {
        match self {
            Self::Verifying => Self::Enroll,
            Self::Cleaning => Self::CleanFailed,
            Self::Deploying => Self::DeployFailed,
            Self::Deleting => Self::Error,
            resting => resting,
        }
    }

    pub fn is_failed(self) -> bool {
        matches!(self, Self::CleanFailed | Self::DeployFailed | Self::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_allows_exactly_these_verbs() {
        let table: Vec<_> = State::iter()
            .take(11)
            .map(|state| {
                let moves =
                    state.allowed_verbs().map(|verb| format!(" {verb}>{}", state.after(verb).unwrap()));
                format!("{state}:{}", moves.collect::<String>())
            })
            .collect();
        assert_eq!(
            table,
            [
                "enroll: manage>verifying",
                "verifying: abort>enroll",
                "manageable: provide>cleaning",
                "cleaning: abort>clean failed",
                "clean failed: manage>manageable",
                "available: manage>manageable deploy>deploying",
                "deploying: abort>deploy failed",
                "deploy failed: deploy>deploying rebuild>deploying undeploy>deleting",
                "active: rebuild>deploying undeploy>deleting",
                "deleting:",
                "error: rebuild>deploying undeploy>deleting",
            ]
        );
    }
}
