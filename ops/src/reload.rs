//! Files that a running conductor reads again when they change: logins, certificates and keys.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use prometheus::{IntGauge, Opts};
use tokio::signal::unix::{SignalKind, signal};

use crate::text_file;

/// How often the files are read. Comparing their text, unlike notifications, works over a network and
/// through the links that Kubernetes swaps.
const PERIOD: Duration = Duration::from_millis(500);
/// A change waits for the files to come to rest, since one may be half written, but only for this many reads.
const MAX_RESTLESS_READS: u32 = 4;

type Texts<const N: usize> = [Option<String>; N];

/// Files that are read together, and what they make. Each may be left unset.
pub struct Files<T, const N: usize> {
    what: &'static str,
    paths: [Option<PathBuf>; N],
    parse: fn(&Texts<N>) -> Result<T>,
    salvage: Option<fn(&Texts<N>) -> T>,
    pub has_failed: IntGauge,
}

/// What the files held at one time.
#[derive(Clone, PartialEq)]
struct Reading<const N: usize> {
    /// Each file's text, which is empty if it cannot be read.
    texts: Texts<N>,
    failure: Option<String>,
}

impl<const N: usize> Reading<N> {
    fn of(paths: &[Option<PathBuf>; N]) -> Self {
        let mut failure = None;
        // Bytes that are no text spoil only their own line.
        let mut read = |path: &PathBuf| match text_file::read_lossy(path, text_file::MAX_BYTES) {
            Ok((text, _)) => text_file::with_line_feeds(&text),
            Err(error) => {
                failure.get_or_insert(format!("{error:#}"));
                String::new()
            }
        };
        let texts = paths.each_ref().map(|path| path.as_ref().map(&mut read));
        Self { texts, failure }
    }

    fn parse<T>(&self, parse: fn(&Texts<N>) -> Result<T>) -> Result<T> {
        self.failure.clone().map_or_else(|| parse(&self.texts), |failure| Err(anyhow!(failure)))
    }
}

impl<T: Send + 'static, const N: usize> Files<T, N> {
    /// `what` names the files in messages, and `label` in the metric.
    pub fn new(
        what: &'static str,
        label: &str,
        paths: [&Option<PathBuf>; N],
        parse: fn(&Texts<N>) -> Result<T>,
    ) -> Result<Self> {
        let help = "1 while the latest change to these files could not be taken whole";
        let has_failed =
            IntGauge::with_opts(Opts::new("ironlease_reload_failed", help).const_label("files", label))?;
        Ok(Self { what, paths: paths.map(Clone::clone), parse, salvage: None, has_failed })
    }

    /// After a change that cannot be used whole, what `salvage` makes of it is in force, and not the last good one.
    pub fn salvaged_by(self, salvage: fn(&Texts<N>) -> T) -> Self {
        Self { salvage: Some(salvage), ..self }
    }

    pub fn are_set(&self) -> bool {
        self.paths.iter().any(Option::is_some)
    }

    /// Reads and parses the files. `None` if no file is set.
    pub fn load(&self) -> Result<Option<T>> {
        let load = || Reading::of(&self.paths).parse(self.parse);
        self.are_set().then(load).transpose().with_context(|| format!("cannot use the {}", self.what))
    }

    /// Loads the files at once and after each change, on the current runtime. A change that cannot be used
    /// is logged and shows in the metric.
    pub fn follow(&self, apply: impl Fn(T) + Send + 'static) -> Result<()> {
        if !self.are_set() {
            return Ok(());
        }
        let files = Self { paths: self.paths.clone(), has_failed: self.has_failed.clone(), ..*self };
        let mut taken = Reading::of(&files.paths);
        apply(taken.parse(files.parse).with_context(|| format!("cannot use the {}", files.what))?);
        // The usual signal for a reload would otherwise end the process.
        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            let (mut last, mut restless_reads) = (taken.clone(), 0);
            loop {
                let _ = tokio::time::timeout(PERIOD, hangups.recv()).await;
                let paths = files.paths.clone();
                let Ok(seen) = tokio::task::spawn_blocking(move || Reading::of(&paths)).await else { return };
                restless_reads = if seen == taken { 0 } else { restless_reads + 1 };
                if seen != taken && (seen == last || restless_reads >= MAX_RESTLESS_READS) {
                    files.reload(&seen, &apply);
                    (taken, restless_reads) = (seen.clone(), 0);
                }
                last = seen;
            }
        });
        Ok(())
    }

    fn reload(&self, reading: &Reading<N>, apply: impl Fn(T)) {
        let (what, parsed) = (self.what, reading.parse(self.parse).map_err(|error| format!("{error:#}")));
        self.has_failed.set(parsed.is_err().into());
        match (parsed, self.salvage) {
            (Ok(value), _) => {
                apply(value);
                tracing::info!("reloaded the {what}");
            }
            (Err(error), Some(salvage)) => {
                apply(salvage(&reading.texts));
                tracing::error!(
                    error,
                    "cannot reload all of the {what}; only their valid lines are in force"
                );
            }
            (Err(error), None) => tracing::error!(error, "cannot reload the {what}; nothing has changed"),
        }
    }
}
