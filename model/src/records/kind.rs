//! The kinds of record, and their keys in the store.

use std::fmt;

use ironlease_types::{Id, Unknown};
use uuid::Uuid;

use super::{Plain, Record};

/// Ties a record type to its key.
pub trait OfKind: Sized {
    const KIND: Kind;
    const ID_OF: fn(&Self) -> Id<Self>;
}

/// Ties the settings of a [`Plain`] record to its kind.
pub trait OfPlainKind {
    const KIND: Kind;

    fn unknown(&mut self) -> &mut Unknown;
}

impl<S: OfPlainKind> OfKind for Plain<S> {
    const KIND: Kind = S::KIND;
    const ID_OF: fn(&Self) -> Id<Self> = |it| it.id;
}

/// Gives a macro every kind of record: its type, its word, its noun, and its id or the settings that it holds.
macro_rules! with_kinds {
    ($define:ident) => {
        $define! {
            Allocation allocation "Allocation" => |it| it.id,
            Chassis chassis "Chassis" = Plain<ChassisSettings>,
            DeadLetter dead_letter "Dead letter" => |it| it.id,
            DeployTemplate deploy_template "Deploy template" = Plain<DeployTemplateSettings>,
            Group group "Group" => |it| it.id,
            Identity identity "Cluster identity" => |_| Self::ID,
            Image image "Image" => |it| it.id,
            InspectionRule inspection_rule "Inspection rule" = Plain<RuleSettings>,
            Instance instance "Instance" => |it| it.id,
            KeyPair keypair "Key pair" => |it| it.id,
            Member member "Conductor" => |it| Self::id_for(&it.name),
            Membership membership "Departure" => |it| Self::id_for(it.incarnation, it.departure.is_some()),
            Network network "Network" => |it| it.id,
            Node node "Node" => |it| it.id,
            Outbox outbox "Webhook" => |it| it.id,
            Part part "Snapshot part" => |it| Self::id_for(it.snapshot, it.resource),
            Port port "Port" = Plain<PortSettings>,
            PortGroup portgroup "Port group" = Plain<PortGroupSettings>,
            Quarantine quarantine "Quarantine" => |it| Self::id_for(&it.conductor_group),
            Receipt receipt "Receipt" => |it| it.id,
            Reservation reservation "Reservation" => |it| it.subject.reservation_id(),
            Resource resource "Resource" => |it| Self::id_for(it.stack, &it.path),
            Rollout rollout "Rollout" => |it| it.id,
            Runbook runbook "Runbook" = Plain<RunbookSettings>,
            Snapshot snapshot "Snapshot" => |it| it.id,
            Stack stack "Stack" => |it| it.id,
            StoreMark store_mark "Image store's mark" => |_| Self::ID,
            Subnet subnet "Subnet" => |it| it.id,
            Sweep sweep "Sweep" => |_| Self::ID,
            Ticket ticket "Ticket" => |it| it.id,
            Trial trial "Trial" => |it| it.id,
            Turn turn "Machine's turn" => |it| Self::id_for(it.rollout, it.place),
            Upload upload "Upload" => |it| it.id,
            Vif vif "Port" => |it| it.id,
            VolumeConnector volume_connector "Volume connector" = Plain<ConnectorSettings>,
            VolumeTarget volume_target "Volume target" = Plain<TargetSettings>,
        }
    };
}

pub(crate) use with_kinds;

macro_rules! define_kinds {
    ($($record:ident $table:ident $noun:literal $(= Plain<$settings:ident>)? $(=> $id:expr)?,)*) => {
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

        $($(impl OfKind for super::$record {
            const KIND: Kind = Kind::$record;
            const ID_OF: fn(&Self) -> Id<Self> = $id;
        })?)*

        $($(
            pub type $record = Plain<super::$settings>;

            impl OfPlainKind for super::$settings {
                const KIND: Kind = Kind::$record;

                fn unknown(&mut self) -> &mut Unknown {
                    &mut self.unknown
                }
            }
        )?)*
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
