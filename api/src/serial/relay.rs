//! One viewer's time at a console, however it is connected.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ironlease_drivers::console::{Output, Tail, Terminal};
use ironlease_model::node::console::{self, Access, Viewer};
use ironlease_model::{Draft, Fleet, Key, Node, Origin, Seat};
use ironlease_types::fleet::ConsoleNotice;
use ironlease_types::hardware::Bmc;
use ironlease_types::{Refusal, RefusalKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

use crate::Api;
use crate::access::Lapse;
use crate::error::ApiError;

/// A conductor that is cut off from the store cannot know that a tenancy has ended.
const LONGEST_UNCONFIRMED: Duration = Duration::from_secs(10);
const CONFIRM_PERIOD: Duration = Duration::from_secs(2);
/// A viewer that reads nothing for this long is gone.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const LEAVE_ATTEMPTS: usize = 30;

/// What a viewer is sent.
pub enum Shown {
    Bytes(Vec<u8>),
    Notice(ConsoleNotice),
}

/// A viewer that has been given a node's seat.
pub struct Relay {
    api: Arc<Api>,
    viewer: Viewer,
    pub seat: Seat,
    bmc: Bmc,
    lapse: Lapse,
    standing: Standing,
    /// Of the operation in `standing`.
    tail: Tail,
    has_typed: bool,
}

/// All of the node that a relay goes by.
#[derive(Clone, Copy, PartialEq)]
struct Standing {
    access: Access,
    /// The operation under way, and whether it has failed in a way that the console may explain.
    operation: Option<(Uuid, bool)>,
}

fn notice(message: impl Into<String>, is_final: bool) -> ConsoleNotice {
    ConsoleNotice { message: message.into(), is_final }
}

fn standing(viewer: &Viewer, seat: Seat, fleet: &Fleet) -> Result<Standing, Refusal> {
    let work = fleet.get(viewer.node).and_then(|node| node.work.as_deref());
    let operation = work.map(|work| (work.id.uuid(), work.wants_console()));
    Ok(Standing { access: viewer.access(fleet, seat)?, operation })
}

impl Relay {
    pub async fn begin(
        api: Arc<Api>,
        viewer: Viewer,
        origin: &Origin,
        lapse: Lapse,
        resumes: Option<Uuid>,
    ) -> Result<Self, ApiError> {
        let sit = |draft: &mut Draft| {
            Ok((viewer.sit(draft, &api.name, resumes)?, viewer.admit(draft.fleet).map(Node::bmc)?))
        };
        let (seat, bmc) = api.cluster.transact(origin, sit).await?;
        let standing = Standing { access: Access::Full, operation: None };
        Ok(Self { api, viewer, seat, bmc, lapse, standing, tail: Tail::default(), has_typed: false })
    }

    /// Runs until the viewer closes `typed` or must leave. Its last notice says why.
    pub async fn run(mut self, mut typed: mpsc::Receiver<Vec<u8>>, shown: mpsc::Sender<Shown>) {
        let (api, lapse) = (self.api.clone(), self.lapse.clone());
        let farewell = tokio::select! {
            biased;
            () = api.stopping.cancelled() => Some(notice("This conductor is stopping.", false)),
            () = lapse.passed() => Some(notice("The login has to be renewed.", false)),
            () = confirmed(&api) => Some(notice("This conductor cannot read the store.", false)),
            ended = self.exchange(&mut typed, &shown) => ended,
        };
        if let Some(farewell) = farewell {
            let _ = timeout(CONFIRM_PERIOD, shown.send(Shown::Notice(farewell))).await;
        }
        drop((typed, shown));
        self.leave().await;
    }

    /// `None` if the viewer has gone.
    async fn exchange(
        &mut self,
        typed: &mut mpsc::Receiver<Vec<u8>>,
        shown: &mpsc::Sender<Shown>,
    ) -> Option<ConsoleNotice> {
        let (api, bmc, viewer, seat) = (self.api.clone(), self.bmc.clone(), self.viewer.clone(), self.seat);
        'connection: loop {
            let (terminal, keyboard, mut screen) = Terminal::new(api.bmc_request_timeout, true);
            let (mut connection, mut waiting) = (pin!(terminal.run(&*api.hardware, &bmc)), None::<Vec<u8>>);
            loop {
                let (known, had_keyboard) = (Ok(self.standing), self.standing.access == Access::Full);
                let changed =
                    |fleet: &Fleet| Some(standing(&viewer, seat, fleet)).filter(|now| *now != known);
                let next = tokio::select! {
                    biased;
                    now = api.cluster.watch(Key::of(viewer.node), changed) => match now {
                        Ok(now) => self.adopt(now).await.map(Shown::Notice),
                        Err(refusal) => return Some(notice(refusal.message, refusal.kind != RefusalKind::Unavailable)),
                    },
                    refusal = &mut connection => {
                        // The node may have been given the BMC's new password since.
                        let is_current = |fleet: &Fleet| fleet.get(viewer.node).is_none_or(|it| it.settings.driver_info == bmc.driver_info);
                        return Some(notice(refusal.detail, api.cluster.peek(is_current)));
                    }
                    Ok(room) = keyboard.reserve(), if waiting.is_some() => {
                        room.send(waiting.take().unwrap_or_default());
                        self.note_typing();
                        None
                    }
                    bytes = typed.recv(), if waiting.is_none() => {
                        waiting = Some(bytes?).filter(|_| had_keyboard);
                        None
                    }
                    Some(output) = screen.recv() => self.pass_on(output),
                    () = shown.closed() => return None,
                    // The end of this conductor's lease changes no node.
                    () = sleep(CONFIRM_PERIOD) => None,
                };
                if let Some(next) = next {
                    timeout(LONGEST_STALL, shown.send(next)).await.ok()?.ok()?;
                }
                // What is typed and still queued goes with the connection.
                if had_keyboard && self.standing.access != Access::Full && std::mem::take(&mut self.has_typed)
                {
                    continue 'connection;
                }
            }
        }
    }

    /// Whoever reads of a failed boot should know that it may have been interrupted.
    fn note_typing(&mut self) {
        self.has_typed = true;
        if self.standing.operation.is_some() {
            self.tail.note_once("An admin has typed at the console.");
        }
    }

    fn pass_on(&mut self, output: Output) -> Option<Shown> {
        if self.standing.operation.is_some() {
            self.tail.add(&output);
        }
        match output {
            Output::Bytes(bytes) => (self.standing.access != Access::Withheld).then_some(Shown::Bytes(bytes)),
            Output::Connected => Some(Shown::Notice(notice("Connected.", false))),
            Output::Lost(why) => Some(Shown::Notice(notice(format!("{why} Trying again."), false))),
        }
    }

    /// Returns what the viewer should be told of the change.
    async fn adopt(&mut self, now: Standing) -> Option<ConsoleNotice> {
        let before = std::mem::replace(&mut self.standing, now);
        if before.operation != now.operation {
            let output = self.tail.take();
            if let Some((operation, true)) = now.operation {
                let is_of_it = before.operation.is_some_and(|(earlier, _)| earlier == operation);
                let (node, output) = (self.viewer.node, if is_of_it { &*output } else { "" });
                // The judgement goes on without it.
                let _ = self.commit(|draft| console::hand_in(draft, node, operation, output)).await;
            }
        }
        let message = match now.access {
            Access::Full => "The keyboard is yours again.",
            Access::Watch => "An operation is under way, and the keyboard is off until it has ended.",
            Access::Withheld => "The machine runs the provisioning agent, whose output only an admin sees.",
        };
        (before.access != now.access).then(|| notice(message, false))
    }

    /// A seat that stayed taken would keep the node's boots from being recorded.
    async fn leave(mut self) {
        let (node, seat, operation, output) =
            (self.viewer.node, self.seat, self.standing.operation, self.tail.take());
        let leave = |draft: &mut Draft| {
            if let Some((operation, _)) = operation.filter(|_| !output.is_empty()) {
                console::hand_in(draft, node, operation, &output);
            }
            console::leave(draft, node, seat);
        };
        for _ in 0..LEAVE_ATTEMPTS {
            if self.commit(leave).await {
                return;
            }
            sleep(CONFIRM_PERIOD).await;
        }
    }

    /// In the conductor's own name: the node may no longer be the viewer's.
    async fn commit(&self, decide: impl Fn(&mut Draft)) -> bool {
        let decide = |draft: &mut Draft| {
            decide(draft);
            Ok(())
        };
        self.api.cluster.transact(&Origin::default(), decide).await.is_ok()
    }
}

/// Lasts for as long as the replica keeps proving to be current.
async fn confirmed(api: &Api) {
    let mut deadline = Instant::now() + LONGEST_UNCONFIRMED;
    while Instant::now() < deadline {
        let asked_at = Instant::now();
        if let Ok(Ok(())) = timeout_at(deadline, api.cluster.read(|_| ())).await {
            deadline = asked_at + LONGEST_UNCONFIRMED;
        }
        sleep(CONFIRM_PERIOD).await;
    }
}
