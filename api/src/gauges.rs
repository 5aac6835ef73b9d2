//! Counts this conductor's share of the fleet as it changes, so that a scrape reads only the totals.
//!
//! Every record is counted by exactly one member, so a sum over conductors is the fleet's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use ironlease_cluster::{Changed, Cluster};
use ironlease_model::{
    DeadLetter, Fleet, HoldKind, Instance, InstanceState, Key, Kind, Node, Record, Stack, Stage, Subject,
    Ticket, rendezvous,
};
use ironlease_types::{Id, State};
use strum::{Display, EnumIter, IntoEnumIterator};
use tokio::sync::{mpsc, oneshot};

use crate::Api;

/// How many records a recount reads before it lets go of the replica.
const STRIDE: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum Series {
    Nodes(State),
    ClassNodes(String),
    FreeNodes(String),
    /// With the second at which a node entered its state. Its total is the earliest of those.
    Oldest(Condition, i64),
    Holds(HoldKind),
    Reservations,
    UnownedNodes,
    CoolingNodes,
    Instances(InstanceState),
    Stacks(Stage),
    OpenTickets(TicketKind),
    DeadLetters,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum TicketKind {
    Node,
    NeedsPerson,
    Fleet,
}

/// What a node should not stay in for long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter)]
pub enum Condition {
    Failed,
    Waiting,
}

impl Condition {
    /// Somebody knows of a node that is in maintenance.
    fn of(node: &Node) -> Option<Self> {
        let has_failed = node.state.is_failed() || node.state == State::Error;
        let condition = if has_failed { Self::Failed } else { node.state.course().map(|_| Self::Waiting)? };
        (!node.in_maintenance() && !node.is_observed()).then_some(condition)
    }
}

impl Series {
    fn all() -> impl Iterator<Item = Self> {
        (State::iter().map(Self::Nodes))
            .chain(HoldKind::iter().map(Self::Holds))
            .chain(InstanceState::iter().map(Self::Instances))
            .chain([Stage::InProgress, Stage::Complete, Stage::Failed].map(Self::Stacks))
            .chain(TicketKind::iter().map(Self::OpenTickets))
            .chain([Self::Reservations, Self::UnownedNodes, Self::CoolingNodes, Self::DeadLetters])
    }
}

pub type Totals = Vec<(Series, i64)>;
type Request = oneshot::Sender<Totals>;

/// A handle on the task that keeps the totals. Each scrape has one request in its queue at a time.
pub struct FleetGauges(mpsc::UnboundedSender<Request>);

impl FleetGauges {
    pub fn start(api: &Api) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let share = Share {
            name: api.name.clone(),
            counted: BTreeMap::new(),
            totals: Series::all().map(|series| (series, 0)).collect(),
            dated: BTreeSet::new(),
            needs_recount: true,
        };
        tokio::spawn(share.follow(api.cluster.clone(), requests));
        Self(sender)
    }

    pub async fn totals(&self) -> Option<Totals> {
        let (reply, totals) = oneshot::channel();
        self.0.send(reply).ok()?;
        totals.await.ok()
    }
}

struct Share {
    name: String,
    counted: BTreeMap<Key, Box<[Series]>>,
    totals: Totals,
    dated: BTreeSet<(Condition, i64, Key)>,
    /// A change of members can move any record to another.
    needs_recount: bool,
}

impl Share {
    async fn follow(mut self, cluster: Cluster, mut requests: mpsc::UnboundedReceiver<Request>) {
        let mut changes = cluster.subscribe();
        loop {
            tokio::select! {
                biased;
                Some(changed) = changes.recv() => self.apply(&cluster, changed),
                request = requests.recv() => {
                    let Some(reply) = request else { return };
                    if std::mem::take(&mut self.needs_recount) {
                        self.recount(&cluster).await;
                    }
                    let _ = reply.send(self.report());
                }
            }
        }
    }

    fn report(&mut self) -> Totals {
        self.totals.retain(|(series, total)| {
            *total > 0 || !matches!(series, Series::ClassNodes(_) | Series::FreeNodes(_))
        });
        let none_free = self.totals.iter().filter_map(|(series, _)| match series {
            Series::ClassNodes(class) => Some((Series::FreeNodes(class.clone()), 0)),
            _ => None,
        });
        let oldest = Condition::iter().map(|condition| {
            let first = self.dated.iter().find(|(other, ..)| *other == condition);
            (Series::Oldest(condition, 0), first.map_or(0, |(_, second, _)| *second))
        });
        // A later total of a series replaces an earlier one.
        none_free.chain(self.totals.iter().cloned()).chain(oldest).collect()
    }

    fn apply(&mut self, cluster: &Cluster, changed: Changed) {
        match changed {
            Changed::Records(keys, concerned) if keys.iter().all(|key| key.kind != Kind::Member) => {
                // A reservation names its subject as concerned.
                for key in keys.into_iter().chain(concerned.into_iter().map(Subject::key)) {
                    cluster.peek(|fleet| self.count(fleet, key));
                }
            }
            _ => self.needs_recount = true,
        }
    }

    /// What changes meanwhile waits in the subscription, and counting a record twice is harmless.
    async fn recount(&mut self, cluster: &Cluster) {
        self.counted.clear();
        self.dated.clear();
        self.totals.iter_mut().for_each(|(_, total)| *total = 0);
        self.count_table::<Node>(cluster).await;
        self.count_table::<Instance>(cluster).await;
        self.count_table::<Stack>(cluster).await;
        self.count_table::<Ticket>(cluster).await;
        self.count_table::<DeadLetter>(cluster).await;
    }

    async fn count_table<T: Record>(&mut self, cluster: &Cluster) {
        let mut from = Bound::Unbounded;
        while let Some(last) = cluster.peek(|fleet| {
            let table = fleet.table::<T>();
            let ids: Vec<_> = table.between(from, Bound::Unbounded).take(STRIDE).map(T::id).collect();
            ids.iter().for_each(|&id| self.count(fleet, Key::of(id)));
            table.position(*ids.last()?)
        }) {
            from = Bound::Excluded(last);
            tokio::task::yield_now().await;
        }
    }

    fn count(&mut self, fleet: &Fleet, key: Key) {
        let new = series_of(fleet, key, &self.name).unwrap_or_default();
        let old = self.counted.remove(&key).unwrap_or_default();
        for (series, change) in
            old.iter().map(|series| (series, -1)).chain(new.iter().map(|series| (series, 1)))
        {
            match (series, self.totals.iter_mut().find(|(known, _)| known == series)) {
                (&Series::Oldest(condition, second), _) if change > 0 => {
                    _ = self.dated.insert((condition, second, key))
                }
                (&Series::Oldest(condition, second), _) => _ = self.dated.remove(&(condition, second, key)),
                (_, Some((_, total))) => *total += change,
                (_, None) => self.totals.push((series.clone(), change)),
            }
        }
        if !new.is_empty() {
            self.counted.insert(key, new.into());
        }
    }
}

/// What a record adds to. `None` if it is gone, is of no interest, or is another member's to count.
fn series_of(fleet: &Fleet, Key { kind, uuid }: Key, name: &str) -> Option<Vec<Series>> {
    let mut owner = None;
    let series = match kind {
        Kind::Node => {
            let node: &Node = fleet.get(Id::new(uuid))?;
            let subject = Subject::Node(node.id);
            owner = fleet.owner(subject);
            let class = node.settings.resource_class.clone().unwrap_or_default();
            let mut series = vec![Series::Nodes(node.state), Series::ClassNodes(class.clone())];
            series.extend((node.is_free() && owner.is_some()).then_some(Series::FreeNodes(class)));
            let since = node.state_changed_at.unwrap_or(node.created_at).as_second();
            series.extend(Condition::of(node).map(|condition| Series::Oldest(condition, since)));
            series.extend(node.holds.iter().map(|hold| Series::Holds(hold.kind())));
            series.extend(fleet.reservation(subject).map(|_| Series::Reservations));
            series.extend(owner.is_none().then_some(Series::UnownedNodes));
            series.extend(node.cooling.as_ref().map(|_| Series::CoolingNodes));
            series
        }
        Kind::Instance => vec![Series::Instances(fleet.get::<Instance>(Id::new(uuid))?.state)],
        Kind::Stack => vec![Series::Stacks(fleet.get::<Stack>(Id::new(uuid))?.status.stage)],
        Kind::Ticket => {
            let ticket = fleet.get::<Ticket>(Id::new(uuid)).filter(|ticket| ticket.is_open())?;
            vec![Series::OpenTickets(match ticket.node {
                None => TicketKind::Fleet,
                Some(_) if ticket.needs_person => TicketKind::NeedsPerson,
                Some(_) => TicketKind::Node,
            })]
        }
        Kind::DeadLetter => fleet.get::<DeadLetter>(Id::new(uuid)).map(|_| vec![Series::DeadLetters])?,
        _ => return None,
    };
    (owner.or_else(|| rendezvous(fleet.live_members(), uuid, &[]))?.name == name).then_some(series)
}
