//! Holds traffic back for a while.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

/// It starts open.
#[derive(Default)]
pub(crate) struct Gate {
    is_closed: AtomicBool,
    opened: Notify,
}

impl Gate {
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub fn open(&self) {
        self.is_closed.store(false, Ordering::SeqCst);
        self.opened.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// Waits until it is open.
    pub async fn pass(&self) {
        while self.is_closed() {
            let opened = self.opened.notified();
            if self.is_closed() {
                opened.await;
            }
        }
    }
}
