//! Scores the blame. Each seed is a small fleet that meets a mix of mistakes and faults, each with its true cause.

mod script;
mod tally;

pub use self::script::{Method, run};
pub use self::tally::Score;
