//! Records a machine's serial console from an operation's first boot, for the ticket of one that fails.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ironlease_drivers::console::{Output, Tail, Terminal};
use ironlease_model::node::console;
use ironlease_model::{Fleet, Key, Node, Revision, Subject};
use ironlease_types::Id;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::NodeActor;
use crate::conductor::Shared;

/// How long a judgement waits for the conductor of somebody who has the console.
const VIEWERS_TIME: Duration = Duration::from_secs(3);

/// A recording, which ends when this is dropped.
pub(super) struct Recorder {
    recording: Rc<Recording>,
    _task: AbortOnDropHandle<()>,
}

struct Recording {
    shared: Rc<Shared>,
    node: Id<Node>,
    operation: Uuid,
    token: Revision,
    tail: RefCell<Tail>,
}

impl NodeActor {
    /// Begins a recording, if the step is a boot and there is none yet.
    pub(super) fn record_console(&self, operation: Uuid, token: Revision) {
        let mut recorder = self.recorder.borrow_mut();
        recorder.take_if(|it| (it.recording.operation, it.recording.token) != (operation, token));
        if recorder.is_none() && self.node_is(|node, _, _| node.is_at_boot() && node.has_serial_console()) {
            let (shared, node) = (self.reconciler.shared.clone(), self.reconciler.id);
            let recording = Rc::new(Recording { shared, node, operation, token, tail: RefCell::default() });
            let task = actix::spawn(recording.clone().run().instrument(Span::current()));
            *recorder = Some(Recorder { recording, _task: AbortOnDropHandle::new(task) });
        }
    }

    /// Before a judgement, sees to it that the operation has the console's output.
    pub(super) async fn collect_console(&self) {
        let recording = self.recorder.take().map(|recorder| recorder.recording);
        let is_wanted =
            self.node_is(|node, _, _| node.work.as_ref().is_some_and(|work| work.wants_console()));
        let (cluster, id) = (self.reconciler.shared.cluster(), self.reconciler.id);
        let has_come =
            |fleet: &Fleet| (!fleet.get(id).is_some_and(|node| node.awaits_console(fleet))).then_some(());
        let _ = timeout(VIEWERS_TIME, cluster.watch(Key::of(id), has_come)).await;
        if let Some(recording) = recording.filter(|_| is_wanted) {
            recording.hand_in().await;
        }
    }
}

impl Recording {
    async fn run(self: Rc<Self>) {
        let (cluster, key) = (self.shared.cluster(), Key::of(self.node));
        let is_viewed =
            |fleet: &Fleet| fleet.get(self.node).is_some_and(|node| node.console_is_viewed(fleet));
        let recording = async {
            let _slot = self.shared.recorder_slots.acquire().await;
            loop {
                // A seat also ends with its conductor, which changes no node.
                cluster.watch_all(|fleet| (!is_viewed(fleet)).then_some(())).await;
                tokio::select! {
                    biased;
                    () = cluster.watch(key, |fleet| is_viewed(fleet).then_some(())) => self.hand_in().await,
                    () = self.listen() => return,
                }
            }
        };
        let goes_on = |fleet: &Fleet| {
            let work = fleet.get(self.node).and_then(|node| node.work.as_ref());
            work.is_some_and(|work| work.id.uuid() == self.operation)
                && self.shared.session.token(fleet, Subject::Node(self.node)) == Some(self.token)
        };
        tokio::select! {
            biased;
            () = cluster.watch(key, |fleet| (!goes_on(fleet)).then_some(())) => {}
            () = recording => {}
        }
    }

    /// Returns if the BMC has no console to give.
    async fn listen(&self) {
        let read = |fleet: &Fleet| fleet.get(self.node).map(|node| (node.bmc(), node.console_may_be_stuck()));
        let Some((bmc, may_be_stuck)) = self.shared.cluster().peek(read) else { return };
        let conductor = &self.shared.conductor;
        let (terminal, _keyboard, mut screen) = Terminal::new(conductor.timeouts.bmc_request, may_be_stuck);
        let reading = async {
            while let Some(output) = screen.recv().await {
                self.tail.borrow_mut().add(&output);
            }
        };
        let (refusal, ()) = tokio::join!(terminal.run(&*conductor.hardware, &bmc), reading);
        tracing::debug!(why = %refusal, "the serial console is not recorded");
        self.tail.borrow_mut().add(&Output::Lost(refusal));
    }

    async fn hand_in(&self) {
        let output = self.tail.borrow_mut().take();
        if !output.is_empty() {
            let handing = self
                .shared
                .commit(self.node, |draft| console::hand_in(draft, self.node, self.operation, &output));
            // The output is not worth failing for.
            let _ = handing.await;
        }
    }
}
