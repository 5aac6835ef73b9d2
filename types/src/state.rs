//! Ironic's provision state machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    #[default]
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
    Inspect,
    Clean,
    Adopt,
    Deploy,
    Rebuild,
    Undeploy,
    Rescue,
    Unrescue,
    Service,
    Unhold,
    Abort,
}

/// The states that one kind of operation passes through.
pub struct Course {
    pub working: State,
    /// While it waits for the machine.
    pub waiting: State,
    /// While it waits for the verb `unhold`.
    pub held: State,
    failed: State,
}

#[rustfmt::skip]
const COURSES: [Course; 9] = {
    use State::*;
    const fn course(working: State, waiting: State, held: State, failed: State) -> Course {
        Course { working, waiting, held, failed }
    }
    [
        course(Verifying,  Verifying,   Verifying,   Enroll),
        course(Inspecting, InspectWait, InspectWait, InspectFailed),
        course(Cleaning,   CleanWait,   CleanHold,   CleanFailed),
        course(Adopting,   Adopting,    Adopting,    AdoptFailed),
        course(Deploying,  DeployWait,  DeployHold,  DeployFailed),
        course(Deleting,   Deleting,    Deleting,    Error),
        course(Rescuing,   RescueWait,  RescueWait,  RescueFailed),
        course(Unrescuing, Unrescuing,  Unrescuing,  UnrescueFailed),
        course(Servicing,  ServiceWait, ServiceHold, ServiceFailed),
    ]
};

impl State {
    /// Where a verb leads. An abort or an undeploy gets there once the owner has stopped the machine.
    pub fn after(self, verb: Verb) -> Option<Self> {
        use State::*;
        match (self, verb) {
            (Enroll, Verb::Manage) => Some(Verifying),
            (Available | CleanFailed | InspectFailed | AdoptFailed, Verb::Manage) => Some(Manageable),
            (Manageable, Verb::Provide | Verb::Clean) => Some(Cleaning),
            (Manageable | InspectFailed, Verb::Inspect) => Some(Inspecting),
            (Manageable | AdoptFailed, Verb::Adopt) => Some(Adopting),
            (Available | DeployFailed, Verb::Deploy) => Some(Deploying),
            (Active | DeployFailed | Error, Verb::Rebuild) => Some(Deploying),
            (Active | Error | Deploying | DeployWait | DeployHold | DeployFailed, Verb::Undeploy) => {
                Some(Deleting)
            }
            (Rescuing | RescueWait | Rescue | RescueFailed, Verb::Undeploy) => Some(Deleting),
            (Unrescuing | UnrescueFailed, Verb::Undeploy) => Some(Deleting),
            (Servicing | ServiceWait | ServiceHold | ServiceFailed, Verb::Undeploy) => Some(Deleting),
            (Active | Rescue | RescueFailed | UnrescueFailed | ServiceFailed, Verb::Rescue) => Some(Rescuing),
            (Rescue | RescueFailed | UnrescueFailed, Verb::Unrescue) => Some(Unrescuing),
            (Active | ServiceFailed, Verb::Service) | (ServiceFailed, Verb::Abort) => Some(Servicing),
            (CleanHold | DeployHold | ServiceHold, Verb::Unhold) => {
                self.course().map(|course| course.working)
            }
            (Deleting | Adopting | Unrescuing, Verb::Abort) => None,
            (_, Verb::Abort) => self.course().map(|course| course.failed),
            _ => None,
        }
    }

    pub fn allowed_verbs(self) -> impl Iterator<Item = Verb> {
        Verb::iter().filter(move |&verb| self.after(verb).is_some())
    }

    /// `None` for a state in which a node can rest.
    pub fn course(self) -> Option<&'static Course> {
        COURSES.iter().find(|course| [course.working, course.waiting, course.held].contains(&self))
    }

    /// Where a failed operation leaves the node.
    pub fn on_failure(self) -> Self {
        self.course().map_or(self, |course| course.failed)
    }

    pub fn may_begin_intake(self) -> bool {
        matches!(self, Self::Enroll | Self::Manageable | Self::InspectFailed | Self::CleanFailed)
    }

    pub fn is_failed(self) -> bool {
        self != Self::Enroll && COURSES.iter().any(|course| course.failed == self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_allows_exactly_these_verbs() {
        let table: Vec<_> = State::iter()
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
                "manageable: provide>cleaning inspect>inspecting clean>cleaning adopt>adopting",
                "cleaning: abort>clean failed",
                "clean failed: manage>manageable",
                "available: manage>manageable deploy>deploying",
                "deploying: undeploy>deleting abort>deploy failed",
                "deploy failed: deploy>deploying rebuild>deploying undeploy>deleting",
                "active: rebuild>deploying undeploy>deleting rescue>rescuing service>servicing",
                "deleting:",
                "error: rebuild>deploying undeploy>deleting",
                "clean wait: abort>clean failed",
                "clean hold: unhold>cleaning abort>clean failed",
                "wait call-back: undeploy>deleting abort>deploy failed",
                "deploy hold: undeploy>deleting unhold>deploying abort>deploy failed",
                "inspecting: abort>inspect failed",
                "inspect wait: abort>inspect failed",
                "inspect failed: manage>manageable inspect>inspecting",
                "adopting:",
                "adopt failed: manage>manageable adopt>adopting",
                "rescuing: undeploy>deleting abort>rescue failed",
                "rescue wait: undeploy>deleting abort>rescue failed",
                "rescue: undeploy>deleting rescue>rescuing unrescue>unrescuing",
                "rescue failed: undeploy>deleting rescue>rescuing unrescue>unrescuing",
                "unrescuing: undeploy>deleting",
                "unrescue failed: undeploy>deleting rescue>rescuing unrescue>unrescuing",
                "servicing: undeploy>deleting abort>service failed",
                "service wait: undeploy>deleting abort>service failed",
                "service hold: undeploy>deleting unhold>servicing abort>service failed",
                "service failed: undeploy>deleting rescue>rescuing service>servicing abort>servicing",
            ]
        );
    }
}
