//! Structured logs on standard error, and spans for a collector if there is one.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, fmt};

use crate::config::Config;
use crate::telemetry::Exporter;

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Auto,
    Text,
    Json,
}

/// Starts logging and tracing. Keep the result until the conductor has stopped.
pub fn start(config: &Config) -> Result<Option<Exporter>> {
    let settings = &config.settings;
    let (level, format) = (settings.log_level, settings.log_format);
    let start_exporter = |url| Exporter::start(url, settings.tracing_sample_ratio, &config.name);
    let exporter =
        settings.tracing_endpoint.as_ref().map(start_exporter).transpose().context("cannot export traces")?;
    // Libraries stay quiet at every level: their debug output can hold headers, and so passwords.
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("ironlease", level);
    let layer = fmt::layer().with_writer(stderr).log_internal_errors(false);
    let layer = if format == LogFormat::Text || (format == LogFormat::Auto && stderr().is_terminal()) {
        layer.with_target(false).with_ansi(stderr().is_terminal()).boxed()
    } else {
        layer.json().flatten_event(true).with_span_list(false).boxed()
    };
    tracing_subscriber::registry()
        .with(exporter.as_ref().map(Exporter::layer))
        .with(layer.with_filter(filter))
        .init();
    Ok(exporter)
}
