//! What tests run Ironlease against: stores in memory, and other people's servers on loopback.

mod memory_images;
mod memory_store;
mod openipmi;
mod s3;

pub use memory_images::MemoryImages;
pub use memory_store::MemoryStore;
pub use openipmi::OpenIpmi;
pub use s3::LocalS3;
