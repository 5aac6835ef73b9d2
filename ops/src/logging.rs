//! Structured logs, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, fmt};

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Auto,
    Text,
    Json,
}

pub fn start(level: Level, format: LogFormat) {
    // Libraries stay quiet at every level: their debug output can hold headers, and so passwords.
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("ironlease", level);
    let layer = fmt::layer().with_writer(stderr).log_internal_errors(false);
    let layer = if format == LogFormat::Text || (format == LogFormat::Auto && stderr().is_terminal()) {
        layer.with_target(false).with_ansi(stderr().is_terminal()).boxed()
    } else {
        layer.json().flatten_event(true).with_span_list(false).boxed()
    };
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}
