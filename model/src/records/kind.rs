//! The kinds of record, and their keys in the store.

use std::fmt;

use ironlease_types::Id;
use uuid::Uuid;

use super::Record;

/// Ties a record type to its kind.
pub trait OfKind {
    const KIND: Kind;
}

/// Gives a macro every kind of record: its type, its word and its noun.
macro_rules! with_kinds {
    ($define:ident) => {
        $define! {
            Allocation allocation "Allocation",
            Chassis chassis "Chassis",
            DeadLetter dead_letter "Dead letter",
            DeployTemplate deploy_template "Deploy template",
            Identity identity "Cluster identity",
            Image image "Image",
            InspectionRule inspection_rule "Inspection rule",
            Instance instance "Instance",
            KeyPair keypair "Key pair",
            Member member "Conductor",
            Network network "Network",
            Node node "Node",
            Outbox outbox "Webhook",
            Part part "Snapshot part",
            Port port "Port",
            PortGroup portgroup "Port group",
            Quarantine quarantine "Quarantine",
            Receipt receipt "Receipt",
            Reservation reservation "Reservation",
            Resource resource "Resource",
            Runbook runbook "Runbook",
            Snapshot snapshot "Snapshot",
            Stack stack "Stack",
            StoreMark store_mark "Image store's mark",
            Subnet subnet "Subnet",
            Sweep sweep "Sweep",
            Ticket ticket "Ticket",
            Trial trial "Trial",
            Upload upload "Upload",
            Vif vif "Port",
            VolumeConnector volume_connector "Volume connector",
            VolumeTarget volume_target "Volume target",
        }
    };
}

pub(crate) use with_kinds;

macro_rules! define_kinds {
    ($($record:ident $table:ident $noun:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($record,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$record,)*];

            /// Stands in store keys and in event types, so it must never change.
            pub const fn word(self) -> &'static str {
                match self {
                    $(Self::$record => stringify!($table),)*
                }
            }

            pub const fn noun(self) -> &'static str {
                match self {
                    $(Self::$record => $noun,)*
                }
            }
        }

        $(impl OfKind for super::$record {
            const KIND: Kind = Kind::$record;
        })*
    };
}

with_kinds!(define_kinds);

impl Kind {
    /// Whether its records hang on their conductor's lease.
    pub const fn is_leased(self) -> bool {
        matches!(self, Self::Member | Self::Reservation)
    }

    pub fn prefix(self) -> String {
        format!("{}{}/", Key::PREFIX, self.word())
    }

    /// Of the keys that name the holder of each unique value.
    pub fn unique_prefix(self) -> String {
        format!("unique/{}/", self.word())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub uuid: Uuid,
}

impl Key {
    pub const PREFIX: &str = "live/";

    pub fn of<T: Record>(id: Id<T>) -> Self {
        Self { kind: T::KIND, uuid: id.uuid() }
    }

    /// `None` for any other key, a kind that a later release added included.
    pub fn parse(key: &str) -> Option<Self> {
        let (word, uuid) = key.strip_prefix(Self::PREFIX)?.split_once('/')?;
        let kind = *Kind::ALL.iter().find(|kind| kind.word() == word)?;
        Some(Self { kind, uuid: Uuid::try_parse(uuid).ok()? })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/{}", Self::PREFIX, self.kind.word(), self.uuid)
    }
}
