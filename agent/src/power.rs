//! The switch that stops work in progress.

use std::sync::Arc;

use ironlease_types::agent::{Error, ErrorKind, Result};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

/// The agent's cancellation token.
///
/// Invariant: once `cut` has returned, no disk changes, as on a machine that has lost power. A
/// simulated machine's next boot relies on that.
#[derive(Clone, Default)]
pub struct Power {
    cut: CancellationToken,
    changing: Arc<RwLock<()>>,
}

impl Power {
    pub(crate) fn cut(&self) {
        self.cut.cancel();
        drop(self.changing.write());
    }

    /// Can be cut by itself, and is cut with `self`.
    pub(crate) fn branch(&self) -> Self {
        Self { cut: self.cut.child_token(), changing: self.changing.clone() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.cut.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce() -> T) -> Result<T> {
        let _changing = self.changing.read();
        self.check().map(|()| change())
    }

    pub(crate) async fn while_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cut.cancelled() => Err(stopped()),
            done = work => Ok(done),
        }
    }
}

fn stopped() -> Error {
    ErrorKind::Other.because("The work was stopped.")
}
