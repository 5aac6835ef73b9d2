//! Files that a running conductor reads again when they change: logins, certificates and keys.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

/// Comparing the text needs no help from the file system, so it also works over a network and
/// through the links that Kubernetes swaps.
const PERIOD: Duration = Duration::from_millis(500);
const MAX_FILE_BYTES: u64 = 4 << 20;

type Texts<const N: usize> = [Option<String>; N];

/// Files that are read together, and what they make. Each may be left unset.
pub struct Files<T, const N: usize> {
    what: &'static str,
    paths: [Option<PathBuf>; N],
    parse: fn(&Texts<N>) -> Result<T>,
}

pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut text = String::new();
        std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes");
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl<T: Send + 'static, const N: usize> Files<T, N> {
    pub fn new(what: &'static str, paths: [Option<PathBuf>; N], parse: fn(&Texts<N>) -> Result<T>) -> Self {
        Self { what, paths, parse }
    }

    pub fn are_set(&self) -> bool {
        self.paths.iter().any(Option::is_some)
    }

    fn read(paths: &[Option<PathBuf>; N]) -> Result<Texts<N>> {
        let mut texts = [const { None }; N];
        for (text, path) in texts.iter_mut().zip(paths) {
            *text = path.as_deref().map(read_text).transpose()?;
        }
        Ok(texts)
    }

    /// `None` if no file is set.
    pub fn load(&self) -> Result<Option<T>> {
        let load = || (self.parse)(&Self::read(&self.paths)?);
        self.are_set().then(load).transpose().with_context(|| format!("cannot use the {}", self.what))
    }

    /// Loads the files at once and after each change, on the current runtime. What cannot be used is
    /// logged, and leaves the last good one in force.
    pub fn follow(&self, apply: impl Fn(T) + Send + 'static) -> Result<()> {
        if !self.are_set() {
            return Ok(());
        }
        let (what, paths, parse) = (self.what, self.paths.clone(), self.parse);
        let mut taken = Self::read(&paths).map_err(|error| format!("{error:#}"));
        taken.iter().try_for_each(|texts| parse(texts).map(&apply))?;
        // The usual signal for a reload would otherwise end the process.
        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            let mut last = taken.clone();
            loop {
                let _ = tokio::time::timeout(PERIOD, hangups.recv()).await;
                let paths = paths.clone();
                let Ok(seen) = tokio::task::spawn_blocking(move || Self::read(&paths)).await else { return };
                let seen = seen.map_err(|error| format!("{error:#}"));
                // A file that is being written has to come to rest first.
                if seen == last && seen != taken {
                    taken.clone_from(&seen);
                    match seen.clone().and_then(|texts| parse(&texts).map_err(|error| format!("{error:#}"))) {
                        Ok(value) => {
                            apply(value);
                            tracing::info!("reloaded the {what}");
                        }
                        Err(error) => tracing::error!(error, "cannot reload the {what}; nothing has changed"),
                    }
                }
                last = seen;
            }
        });
        Ok(())
    }
}
