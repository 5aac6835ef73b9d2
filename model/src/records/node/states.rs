//! The states of a node and of its operation, beside Ironic's provision state.

use ironlease_types::is_default;
use serde::{Deserialize, Serialize};

/// Defines an enum that is stored as flags. A variant is read by its first flag, and the earliest wins.
macro_rules! stored_as_flags {
    (
        $(#[$doc:meta])* $name:ident {
            $(#[$default_doc:meta])* $default:ident,
            $($(#[$variant_doc:meta])* $variant:ident = $flag:ident $(+ $implied:ident)*,)*
        }
        always: $($always:ident)*; if_set: $($if_set:ident)*;
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            #[default]
            $(#[$default_doc])* $default,
            $($(#[$variant_doc])* $variant,)*
        }

        const _: () = {
            #[derive(Default, Serialize, Deserialize)]
            struct Flags {
                $($always: bool,)*
                $(#[serde(default, skip_serializing_if = "is_default")] $if_set: bool,)*
            }

            impl Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let mut flags = Flags::default();
                    match self {
                        Self::$default => {}
                        $(Self::$variant => { flags.$flag = true; $(flags.$implied = true;)* })*
                    }
                    flags.serialize(serializer)
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let flags = Flags::deserialize(deserializer)?;
                    Ok($(if flags.$flag { Self::$variant } else)* { Self::$default })
                }
            }
        };
    };
}

stored_as_flags! {
    /// Who may command a node's machine.
    Control {
        Ours,
        /// Its record is from a backup or was rolled back, so it is only observed until its cutover.
        Restored = restored + observed,
        /// It was imported or handed to another service, so it is only observed until its cutover.
        Observed = observed,
    }
    always: ; if_set: observed restored;
}

stored_as_flags! {
    /// Whether a node has a tenant and, if not, whether it returns to the pool by itself.
    Occupancy {
        Vacant,
        /// A tenant was deployed and has not been undeployed, even if a rebuild failed since.
        Occupied = occupied,
        /// An instance left it in a failed state, so it returns to the pool when nothing holds it.
        Abandoned = abandoned,
        /// An operator took it out of the pool to clean it, so a repair does not put it back.
        KeptBack = kept_back,
    }
    always: occupied abandoned; if_set: kept_back;
}

stored_as_flags! {
    /// Whether a conductor has begun an operation. If one has, the next to reserve its node takes over.
    Custody {
        Unclaimed,
        /// Its reservation was broken, and its former holder may still have a permit.
        HandedOver = handed_over + claimed,
        Claimed = claimed,
    }
    always: claimed handed_over; if_set: ;
}

stored_as_flags! {
    /// Whether an operation has been asked to stop, and what follows it then.
    Stop {
        NotAsked,
        Undeploy = then_undeploy + abort,
        Abort = abort,
    }
    always: abort; if_set: then_undeploy;
}

impl Occupancy {
    /// Makes it vacant if it is `this`.
    pub(crate) fn end(&mut self, this: Self) {
        if *self == this {
            *self = Self::Vacant;
        }
    }
}
