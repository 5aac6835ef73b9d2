//! The parts of a conductor that a program built on this crate may wrap.
//!
//! The chaos harness puts its faults and switches in through these, so none of them is in `ironlease`.

use std::sync::Arc;

use ironlease_cluster::Environment;
use ironlease_cluster::store::Store;
use ironlease_drivers::ipmi::Datagrams;
use ironlease_drivers::{Hardware, Transport};

/// Wrappers around a conductor's parts. Each method gets the usual part, and returns the one to use.
pub trait Wrappers {
    fn store(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        store
    }

    fn environment(&self, environment: Environment) -> Environment {
        environment
    }

    /// Wraps the transport to BMCs.
    fn transport(&self, transport: Arc<dyn Transport>) -> Arc<dyn Transport> {
        transport
    }

    /// Wraps the way to IPMI's BMCs.
    fn datagrams(&self, datagrams: Arc<dyn Datagrams>) -> Arc<dyn Datagrams> {
        datagrams
    }

    fn hardware(&self, hardware: Arc<dyn Hardware>) -> Arc<dyn Hardware> {
        hardware
    }
}

pub(crate) struct Unwrapped;

impl Wrappers for Unwrapped {}
