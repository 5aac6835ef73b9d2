//! Scripted histories: one that is sound, and for each rule some that the checker must reject.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ironlease_chaos_tests::chaos::history::{Answer, Call, Command, Commit, Ending, Episode, History};
use ironlease_chaos_tests::chaos::records::{Hint, Holder, Node, Record, Work, key};
use ironlease_chaos_tests::chaos::{Fault, Operation, Rule, check};
use ironlease_chaos_tests::rig::{Stamp, Witness};
use ironlease_model::Kind;
use ironlease_sim::CommandKind;
use ironlease_types::Cause;
use uuid::Uuid;

type Change = (String, Option<Record>);

const NODE: Uuid = Uuid::from_u128(1);
const OTHER: Uuid = Uuid::from_u128(2);
const THIRD: Uuid = Uuid::from_u128(3);

fn put(kind: Kind, uuid: Uuid, record: Record) -> Change {
    (key(kind, uuid), Some(record))
}

fn gone(kind: Kind, uuid: Uuid) -> Change {
    (key(kind, uuid), None)
}

fn node(edit: impl FnOnce(&mut Node)) -> Change {
    let mut node = Node { name: "n".into(), state: "available", ..Node::default() };
    edit(&mut node);
    put(Kind::Node, NODE, Record::Node(node))
}

fn deploying(steps_left: usize) -> Change {
    let work = Work { goal: "deploy", step: "power_on", steps_left, ..Work::default() };
    node(|node| (node.state, node.work) = ("deploying", Some(work)))
}

fn failed(cause: Cause, holds: &[Option<Uuid>]) -> Change {
    let hint = Hint { fault: cause.verdict().fault, is_confirmed: true, cause };
    node(|node| (node.state, node.hint, node.automatic_holds) = ("deploy failed", Some(hint), holds.into()))
}

fn holder(name: char) -> Holder {
    Holder { name: name.into(), incarnation: Uuid::from_u128(name.into()), lease: Some(name as i64) }
}

fn reserved(by: char) -> Change {
    put(Kind::Reservation, NODE, Record::Reservation(holder(by)))
}

fn released() -> Change {
    gone(Kind::Reservation, NODE)
}

fn expired(name: char) -> Change {
    gone(Kind::Member, holder(name).incarnation)
}

/// Says that the node was written by a conductor that took itself for a member.
fn by(name: char) -> Change {
    let members = vec![(key(Kind::Member, holder(name).incarnation), 1)];
    let witness = Witness { conductor: name.into(), members, keys: vec![key(Kind::Node, NODE)] };
    (format!("{}{name}", Witness::PREFIX), Some(Record::Witness(witness)))
}

fn instance(uuid: Uuid, node: Option<Uuid>) -> Change {
    put(Kind::Instance, uuid, Record::Instance { name: "web".into(), node, stack: None, is_busy: false })
}

fn ticket(uuid: Uuid) -> Change {
    put(Kind::Ticket, uuid, Record::OpenTicket { node: Some(NODE), confirms: None })
}

/// Revision `n` is made at `n` seconds. The first has the members `a` and `b`, and one node.
struct Story(History);

impl Story {
    fn new() -> Self {
        let member = |name| put(Kind::Member, holder(name).incarnation, Record::Member(holder(name)));
        Self(History::default()).then([member('a'), member('b'), node(|_| {})])
    }

    fn then<const N: usize>(mut self, changes: [Change; N]) -> Self {
        let revision = self.0.commits.len() as i64 + 1;
        let changes = changes.map(|(key, record)| (key, record.map(Arc::new))).into();
        self.0.commits.push(Commit { revision, at: Duration::from_secs(revision as u64), changes });
        self
    }

    /// `a` reserves the node in revision 2 and loses it in 3. `b` takes it in 4.
    fn takeover() -> Self {
        Self::new().then([deploying(3), reserved('a')]).then([expired('a'), released()]).then([reserved('b')])
    }

    fn command(mut self, sender: char, at: f64, seen: i64) -> Self {
        let stamp = Stamp { conductor: sender.into(), at: Duration::from_secs_f64(at), seen };
        self.0.commands.push(Command { node: "n".into(), what: CommandKind::PowerOn, stamp });
        self
    }

    fn call(mut self, operation: Operation, cell: u64, answer: Answer, began: f64, ended: f64) -> Self {
        let [began, ended] = [began, ended].map(Duration::from_secs_f64);
        let (subject, made, lacks_hint) = ("n".into(), None, false);
        self.0.calls.push(Call {
            operation,
            subject,
            conductor: 0,
            began,
            ended,
            answer,
            cell,
            made,
            lacks_hint,
        });
        self
    }

    fn write(self, cell: u64, answer: Answer, began: f64, ended: f64) -> Self {
        self.call(Operation::PatchNode, cell, answer, began, ended)
    }

    fn read(self, cell: u64, began: f64) -> Self {
        self.call(Operation::ReadNode, cell, Answer::Done, began, began + 0.1)
    }

    fn stores(self, cell: u64) -> Self {
        self.then([node(|node| node.cell = cell)])
    }

    fn during(mut self, fault: Fault, target: &str) -> Self {
        self.0.faults.push(Episode {
            fault,
            target: target.into(),
            began: Duration::ZERO,
            ended: Duration::from_secs(9),
        });
        self
    }

    fn ends_with(mut self, objects: &[&str]) -> Self {
        let (last, objects) =
            (self.0.commits.len() as i64, objects.iter().map(|name| name.to_string()).collect());
        self.0.ending = Ending { baseline: 1, calm: last, cleared: last, objects, ..Ending::default() };
        self
    }

    fn ends(self) -> Self {
        self.ends_with(&[Ending::BYSTANDER])
    }

    fn edit(mut self, edit: impl FnOnce(&mut History)) -> Self {
        edit(&mut self.0);
        self
    }

    #[track_caller]
    fn breaks(self, rules: &[Rule]) {
        let violations = check(&self.0);
        let broken: BTreeSet<_> = violations.iter().map(|violation| violation.rule).collect();
        assert_eq!(broken, rules.iter().copied().collect(), "{violations:#?}");
    }
}

#[test]
fn a_takeover_with_commands_from_each_holder_in_turn_is_sound() {
    let story = Story::takeover().command('a', 2.5, 2).command('b', 4.5, 4).then([deploying(2), by('b')]);
    story.then([node(|_| {}), released(), by('b')]).ends().breaks(&[]);
}

#[test]
fn a_second_holder_is_rejected() {
    Story::new().then([reserved('a')]).then([reserved('b')]).breaks(&[Rule::TwoHolders]);
}

#[test]
fn a_write_after_the_lease_or_the_reservation_has_ended_is_rejected() {
    Story::new().then([expired('a')]).then([node(|_| {}), by('a')]).breaks(&[Rule::FencedWrite]);
    let broken = || Story::new().then([deploying(3), reserved('a')]).then([released()]);
    broken().then([deploying(2), by('a')]).breaks(&[Rule::FencedWrite]);
    broken().then([reserved('b')]).then([deploying(2), by('a')]).breaks(&[Rule::FencedWrite]);
}

#[test]
fn a_step_that_compares_no_membership_is_rejected() {
    let stack = |is_busy| put(Kind::Stack, OTHER, Record::Stack { name: "app".into(), is_busy });
    let witness = Witness { conductor: "a".into(), members: Vec::new(), keys: vec![key(Kind::Stack, OTHER)] };
    let unfenced = || (format!("{}a", Witness::PREFIX), Some(Record::Witness(witness.clone())));
    let asked = || Story::new().then([stack(true), unfenced()]);
    asked().breaks(&[]);
    asked().then([stack(false), unfenced()]).breaks(&[Rule::FencedWrite]);
}

#[test]
fn an_acknowledged_hold_must_be_stored_before_the_next_write() {
    let (asked, held) = (
        || Story::new().call(Operation::Hold, 0, Answer::Done, 1.1, 1.2),
        |cell| node(move |node| (node.is_held_by_operator, node.cell) = (true, cell)),
    );
    asked().then([held(0)]).breaks(&[]);
    asked().breaks(&[Rule::LostWrite]);
    asked().write(7, Answer::Done, 1.3, 2.0).stores(7).then([held(7)]).breaks(&[Rule::LostWrite]);
}

#[test]
fn an_abort_or_a_bad_image_excuses_a_failure_only_if_there_was_one() {
    let good = || Story::new().then([node(|node| node.image = "good.iso".into())]);
    good().then([failed(Cause::ImageNotFound, &[])]).breaks(&[Rule::NeedlessFailure]);
    let aborted = || good().then([failed(Cause::Aborted, &[])]);
    aborted().breaks(&[Rule::NeedlessFailure]);
    aborted().call(Operation::BreakReservation, 0, Answer::Done, 2.5, 3.0).breaks(&[]);
}

#[test]
fn a_delete_does_not_excuse_the_end_of_a_later_record_of_that_name() {
    let story = |deleted_at| {
        let calls = Story::new().call(Operation::CreateInstance, 0, Answer::Done, 1.5, 2.0);
        let calls = calls.call(Operation::DeleteInstance, 0, Answer::Done, deleted_at, deleted_at);
        let named = calls.edit(|it| (it.calls[0].made, it.calls[1].subject) = (Some(OTHER), "web".into()));
        named.then([instance(OTHER, None)]).then([gone(Kind::Instance, OTHER)])
    };
    story(2.5).breaks(&[]);
    story(1.0).breaks(&[Rule::BystanderHarmed]);
}

#[test]
fn a_command_without_a_live_permit_is_rejected() {
    Story::new().command('a', 1.5, 1).breaks(&[Rule::CommandWithoutPermit]);
    Story::takeover().command('a', 2.9, 2).breaks(&[]);
    Story::takeover().command('a', 3.1, 2).breaks(&[Rule::CommandWithoutPermit]);
    Story::takeover().during(Fault::EtcdPause, "cluster").command('a', 4.9, 2).breaks(&[]);
    let broken = || Story::new().then([deploying(3), reserved('a')]).then([released()]).then([reserved('b')]);
    broken().command('a', 4.9, 2).breaks(&[]);
    broken().command('a', 5.1, 2).breaks(&[Rule::CommandWithoutPermit]);
    broken().command('b', 4.2, 4).command('a', 4.4, 2).breaks(&[Rule::OverlappingPermits]);
}

#[test]
fn a_lost_refused_or_repeated_write_is_rejected() {
    Story::new().write(7, Answer::Done, 1.0, 2.0).breaks(&[Rule::LostWrite]);
    let created = Story::new().call(Operation::CreateInstance, 0, Answer::Done, 1.0, 2.0);
    created.edit(|history| history.calls[0].made = Some(OTHER)).breaks(&[Rule::LostWrite]);
    Story::new().write(7, Answer::Refused, 1.0, 2.0).stores(7).breaks(&[Rule::PhantomWrite]);
    Story::new().stores(7).stores(8).stores(7).breaks(&[Rule::PhantomWrite]);
}

#[test]
fn a_stale_read_is_rejected() {
    Story::new().write(7, Answer::Done, 1.0, 2.0).stores(7).read(0, 1.5).read(7, 2.5).breaks(&[]);
    Story::new().write(7, Answer::Done, 1.0, 2.0).stores(7).read(0, 2.5).breaks(&[Rule::NotLinearizable]);
}

#[test]
fn an_unanswered_write_may_land_late_or_never_and_does_not_come_and_go() {
    let unanswered = || Story::new().write(7, Answer::Unknown, 1.0, 1.1);
    unanswered().read(0, 3.0).breaks(&[]);
    unanswered().read(0, 1.5).stores(7).read(7, 3.0).breaks(&[]);
    unanswered().read(7, 3.0).breaks(&[Rule::NotLinearizable]);
    unanswered().read(7, 1.3).read(0, 1.5).stores(7).breaks(&[Rule::NotLinearizable]);
}

#[test]
fn a_reservation_that_outlives_its_lease_or_an_operation_that_never_ends_is_rejected() {
    Story::new().then([reserved('a')]).then([expired('a')]).breaks(&[Rule::ReservationOutlivesLease]);
    let unleased = put(Kind::Reservation, NODE, Record::Reservation(Holder { lease: None, ..holder('a') }));
    Story::new().then([unleased]).breaks(&[Rule::ReservationOutlivesLease]);
    Story::new().then([deploying(3)]).ends().breaks(&[Rule::Stuck]);
    Story::new().then([node(|node| node.state = "error")]).ends().breaks(&[Rule::Stuck]);
}

#[test]
fn two_instances_on_a_node_or_two_holders_of_an_address_are_rejected() {
    let placed =
        || Story::new().then([node(|node| node.instance = Some(OTHER)), instance(OTHER, Some(NODE))]);
    placed().breaks(&[]);
    placed().then([instance(THIRD, Some(NODE))]).breaks(&[Rule::DoubleAssignment]);
    let vif = |uuid, network| {
        put(Kind::Vif, uuid, Record::Vif { network, addresses: vec![[10, 0, 0, 2].into()], stack: None })
    };
    Story::new().then([vif(OTHER, NODE), vif(THIRD, OTHER)]).breaks(&[]);
    Story::new().then([vif(OTHER, NODE), vif(THIRD, NODE)]).breaks(&[Rule::SharedAddress]);
}

#[test]
fn choosing_a_held_node_or_holding_one_for_a_bad_image_is_rejected() {
    let held = |instance| node(|node| (node.is_held_by_operator, node.instance) = (true, instance));
    Story::new()
        .then([held(None)])
        .then([held(Some(OTHER)), instance(OTHER, Some(NODE))])
        .breaks(&[Rule::HeldNodeChosen]);
    Story::new().then([failed(Cause::ImageNotFound, &[])]).breaks(&[]);
    Story::new().then([failed(Cause::ImageNotFound, &[None])]).breaks(&[Rule::HeldForClientFault]);
}

#[test]
fn a_failure_needs_its_hint_and_a_host_fault_one_hold_and_one_ticket() {
    Story::new().then([node(|node| node.state = "deploy failed")]).breaks(&[Rule::FailureWithoutHint]);
    Story::new()
        .read(0, 1.0)
        .edit(|history| history.calls[0].lacks_hint = true)
        .breaks(&[Rule::FailureWithoutHint]);
    let (dead, held) =
        (|| Story::new().during(Fault::HungBmc, "n"), || failed(Cause::BmcUnreachable, &[Some(OTHER)]));
    dead().then([held(), ticket(OTHER)]).breaks(&[]);
    dead().then([held()]).breaks(&[Rule::HoldsAndTicketsDiffer]);
    dead().then([held(), ticket(OTHER), ticket(THIRD)]).breaks(&[Rule::HoldsAndTicketsDiffer]);
    dead().then([failed(Cause::BmcUnreachable, &[])]).breaks(&[Rule::HoldsAndTicketsDiffer]);
}

#[test]
fn a_deploy_that_fails_for_a_conductors_death_or_another_machines_fault_is_rejected() {
    for (fault, target) in [(Fault::Kill, "a"), (Fault::HungBmc, "m"), (Fault::Panic, "a")] {
        let story = Story::new()
            .during(fault, target)
            .then([failed(Cause::BmcTimeout, &[Some(OTHER)]), ticket(OTHER)]);
        story.breaks(&[Rule::NeedlessFailure]);
    }
}

#[test]
fn whatever_a_delete_leaves_or_takes_besides_is_rejected() {
    let object = format!("cluster/{OTHER}.img");
    let upload = |record| Story::new().then([put(Kind::Upload, OTHER, record)]);
    let unswept = || upload(Record::Tombstone).ends_with(&[Ending::BYSTANDER, &object]);
    unswept().breaks(&[Rule::Leak]);
    unswept().during(Fault::ClockJump, "a").breaks(&[]);
    Story::new().ends().edit(|history| history.ending.with_media.push("n".into())).breaks(&[Rule::Leak]);
    upload(Record::Other).ends().breaks(&[Rule::Leak]);
    Story::new().ends_with(&[Ending::BYSTANDER, &object]).breaks(&[Rule::Leak]);
    Story::new()
        .then([put(Kind::Snapshot, THIRD, Record::PartOf(OTHER)), gone(Kind::Stack, OTHER)])
        .breaks(&[Rule::Leak]);
    Story::new().ends_with(&[]).breaks(&[Rule::BystanderHarmed]);
    Story::new().then([gone(Kind::Node, NODE)]).ends().breaks(&[Rule::BystanderHarmed]);
    Story::new()
        .then([instance(OTHER, None)])
        .then([gone(Kind::Instance, OTHER)])
        .breaks(&[Rule::BystanderHarmed]);
    Story::new().ends().edit(|history| history.ending.missing.push(object)).breaks(&[Rule::BystanderHarmed]);
}

#[test]
fn a_conductor_that_exits_or_answers_500_is_rejected() {
    Story::new().edit(|history| history.exits.push(Default::default())).breaks(&[Rule::ConductorBroke]);
    Story::new()
        .call(Operation::Deploy, 0, Answer::Broken("".into()), 1.0, 2.0)
        .breaks(&[Rule::ConductorBroke]);
}

#[test]
fn a_host_is_confirmed_only_after_a_fault_of_its_own() {
    let confirmed = || {
        let ticket = Record::OpenTicket { node: Some(NODE), confirms: Some("n".into()) };
        Story::new()
            .then([node(|node| node.automatic_holds = vec![Some(OTHER)]), put(Kind::Ticket, OTHER, ticket)])
    };
    confirmed().during(Fault::HungBmc, "n").breaks(&[]);
    confirmed().during(Fault::Kill, "a").breaks(&[Rule::HealthyHostConfirmed]);
    confirmed().during(Fault::CutBmcs, "a").breaks(&[]);
}

#[test]
fn a_machine_that_differs_from_its_record_is_rejected() {
    let differs = |history: &mut History| history.ending.differences.push("n is off".into());
    Story::new().ends().edit(differs).breaks(&[Rule::MachineDiffers]);
}

#[test]
fn anybody_may_end_a_recheck_and_only_its_holder_may_move_it_on() {
    let rechecking = |steps_left| {
        node(|node| {
            node.work = Some(Work {
                goal: "recheck",
                gives_way: true,
                step: "power_on",
                steps_left,
                ..Work::default()
            })
        })
    };
    let held = || Story::new().then([rechecking(3), reserved('a')]);
    held().then([node(|_| {}), by('b')]).breaks(&[]);
    held().then([rechecking(2), by('b')]).breaks(&[Rule::FencedWrite]);
}

#[test]
fn half_a_group_and_more_than_a_batch_are_rejected() {
    let group = |members| put(Kind::Group, OTHER, Record::Group { name: "team".into(), members });
    Story::new().then([group(Some(1))]).breaks(&[Rule::PartOfGroup]);
    let rollout = put(
        Kind::Rollout,
        OTHER,
        Record::Rollout { name: "change".into(), batch: 1, is_busy: false, stack: None },
    );
    let turn = |uuid| put(Kind::Turn, uuid, Record::RunningTurn(OTHER));
    let one = || Story::new().then([rollout.clone(), turn(NODE)]);
    one().breaks(&[]);
    one().then([turn(OTHER)]).breaks(&[Rule::MoreThanBatch]);
}
