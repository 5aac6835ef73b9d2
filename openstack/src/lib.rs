//! Joins a conductor to an OpenStack cloud. Each service stands behind a trait of the core, which knows none of them.

mod cloud;
mod entry;
mod glance;
mod keystone;
mod neutron;
pub mod nova;

pub use self::cloud::{Cloud, CloudError, Service};
pub use self::entry::{Entry, usual_files};
pub use self::glance::Glance;
pub use self::keystone::{Keystone, Scope};
pub use self::neutron::Neutron;
