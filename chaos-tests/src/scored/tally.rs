//! Compares what the cluster said with what was true.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ironlease_cluster::Environment;
use ironlease_types::{Certainty, Fault, Hint, Timestamp};
use serde_json::Value;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::Method;
use crate::simulation::Simulation;

/// A verdict may come this long after an intermittent fault has gone.
const AFTERMATH: Duration = Duration::from_mins(10);
/// So that neither the cap nor a shared rack decides a seed.
const MOST_BROKEN_HOSTS: usize = 3;

struct HostFault {
    began: Duration,
    ended: Option<Duration>,
    is_lasting: bool,
}

/// What really happened in one seed. Times count from its start.
#[derive(Default)]
pub(super) struct Truth {
    pub story: Vec<(Duration, String)>,
    /// When each episode began, and the client's or the service's fault in it.
    episodes: Vec<(Duration, Option<Fault>)>,
    hosts: BTreeMap<usize, HostFault>,
    /// Each as it ended, with the fault of its episode.
    instances: Vec<(Value, Option<Fault>)>,
    healthy_samples: usize,
    samples_out_of_service: usize,
}

/// The result of any number of seeds.
#[derive(Default)]
pub struct Score {
    pub seeds: BTreeMap<Method, usize>,
    pub instances: usize,
    /// The first seed's episodes and events, oldest first.
    pub story: Vec<(Duration, String)>,
    /// By true cause and by the class given. A hint that says `suspected` gives none.
    pub hints: BTreeMap<(Fault, Option<Fault>), usize>,
    pub violations: Vec<String>,
    /// The tickets of hosts, by whether the host was broken and whether the ticket confirms that.
    pub tickets: BTreeMap<(bool, bool), usize>,
    /// How often each code had the wrong class, with an example.
    pub mistakes: BTreeMap<(Fault, &'static str), (usize, String)>,
    /// From the start of the first attempt on a host with a lasting fault to its ticket.
    pub times_to_verdict: Vec<Duration>,
    pub healthy_samples: usize,
    pub samples_out_of_service: usize,
}

impl Truth {
    pub fn begin(&mut self, now: Duration, cause: Option<Fault>) {
        self.episodes.push((now, cause));
    }

    /// Returns whether it may be broken.
    pub fn break_host(&mut self, index: usize, now: Duration, is_lasting: bool) -> bool {
        let may = self.hosts.len() < MOST_BROKEN_HOSTS && !self.hosts.contains_key(&index);
        self.hosts.extend(may.then_some((index, HostFault { began: now, ended: None, is_lasting })));
        may
    }

    pub fn mend_host(&mut self, index: usize, now: Duration) {
        self.hosts.entry(index).and_modify(|fault| _ = fault.ended.get_or_insert(now));
    }

    pub fn note_instance(&mut self, instance: Value) {
        self.instances.extend(self.episodes.last().map(|(_, cause)| (instance, *cause)));
    }

    pub fn sample(&mut self, nodes: &[Value]) {
        for (_, node) in nodes.iter().enumerate().filter(|(index, _)| !self.hosts.contains_key(index)) {
            self.healthy_samples += 1;
            self.samples_out_of_service +=
                usize::from(!node["holds"][0].is_null() || !node["cooling_off_until"].is_null());
        }
    }

    fn is_broken(&self, index: usize, at: Duration) -> bool {
        self.hosts
            .get(&index)
            .is_some_and(|fault| fault.began <= at && fault.ended.is_none_or(|end| at <= end + AFTERMATH))
    }

    pub async fn score(self, world: &Simulation, method: Method) -> Score {
        let (seed, nodes) = (world.scenario.seed, world.list("/fleet/v1/nodes").await);
        let index_of = |uuid: &Value| nodes.iter().position(|node| node["uuid"] == *uuid);
        // Every simulated clock shows this at its origin.
        let start = Environment::seeded(seed, Instant::now()).now();
        let since_start =
            |time: Timestamp| Duration::try_from(time.duration_since(start)).unwrap_or_default();
        let time_of = |text: &Value| {
            since_start(text.as_str().and_then(|text| text.parse().ok()).expect("it is a time"))
        };
        let (healthy_samples, samples_out_of_service) = (self.healthy_samples, self.samples_out_of_service);
        let mut score = Score {
            instances: self.instances.len(),
            healthy_samples,
            samples_out_of_service,
            ..Score::default()
        };
        score.seeds.insert(method, 1);
        let told = world.store.events("*").into_iter().map(|event| {
            let node = index_of(&event.data["node"])
                .or(index_of(&event.subject.to_string().into()))
                .map(|index| world.name(index));
            let details = ["provision_state", "operation", "message"]
                .map(|key| event.data[key].as_str().unwrap_or_default());
            (
                since_start(event.at),
                format!("{} {} {}", event.event_type, node.unwrap_or_default(), details.join(" ")),
            )
        });
        score.story = self.story.iter().cloned().chain(told).collect();
        score.story.sort_by_key(|(at, _)| *at);

        for event in world.store.events("hint.published") {
            let hint: Hint = serde_json::from_value(event.data.clone()).expect("it is a hint");
            let at = since_start(hint.at);
            let of_episode =
                self.episodes.iter().rfind(|(began, _)| *began <= at).and_then(|(_, cause)| *cause);
            let is_hosts = index_of(&event.data["node"]).is_some_and(|index| self.is_broken(index, at));
            // A broken host can meet a mistake or an outage too, and either class is then true. In a calm episode all
            // that a healthy host can lack is the service's to provide.
            let cause = if is_hosts && of_episode != Some(hint.fault) {
                Fault::Host
            } else {
                of_episode.unwrap_or(Fault::Service)
            };
            let said = (hint.certainty == Certainty::Confirmed).then_some(hint.fault);
            *score.hints.entry((cause, said)).or_default() += 1;
            if said.is_some_and(|said| said != cause) {
                score
                    .mistakes
                    .entry((cause, hint.code.into()))
                    .or_insert((0, format!("seed {seed}: {}", hint.message)))
                    .0 += 1;
            }
        }

        let mut attempts = BTreeMap::<_, Vec<_>>::new();
        let tried = self.instances.iter().flat_map(|(instance, cause)| {
            instance["attempts"].as_array().into_iter().flatten().map(move |attempt| (attempt, cause))
        });
        for (attempt, other_fault) in tried {
            let (Some(index), started) = (index_of(&attempt["node"]), time_of(&attempt["started_at"])) else {
                continue;
            };
            // An attempt that met another's fault first, or passed unwatched, has shown nothing of its host.
            let has_shown =
                attempt["hint"]["fault"] == "host" || (attempt["hint"].is_object() && other_fault.is_none());
            if self.hosts.get(&index).is_some_and(|fault| fault.is_lasting && fault.began <= started) {
                attempts.entry(index).or_default().push((started, has_shown));
            }
        }
        for (index, attempts) in &mut attempts {
            attempts.sort();
            if attempts.iter().rev().skip(1).any(|(_, has_shown)| *has_shown) {
                score.violations.push(format!(
                    "seed {seed}: {} had a lasting fault and got a second tenant",
                    world.name(*index)
                ));
            }
        }

        let is_forgotten = |node: &&Value| {
            let has_failed = node["provision_state"]
                .as_str()
                .is_some_and(|state| state.ends_with("failed") || state == "error");
            has_failed
                && node["holds"][0].is_null()
                && node["cooling_off_until"].is_null()
                && node["operation"].is_null()
        };
        let forgotten = nodes.iter().filter(is_forgotten);
        score
            .violations
            .extend(forgotten.map(|node| format!("seed {seed}: a failed node has no ticket: {node}")));

        for event in world.store.events("ticket.opened") {
            let (Some(index), at) = (index_of(&event.data["node"]), since_start(event.at)) else { continue };
            let (is_broken, is_confirmed) =
                (self.is_broken(index, at), event.data["hint"]["certainty"] == "confirmed");
            *score.tickets.entry((is_broken, is_confirmed)).or_default() += 1;
            if is_confirmed && !is_broken {
                score.violations.push(format!(
                    "seed {seed}: {} was healthy and confirmed: {}",
                    world.name(index),
                    event.data["hint"]["message"]
                ));
            }
            let first = attempts.remove(&index).and_then(|attempts| at.checked_sub(attempts[0].0));
            score.times_to_verdict.extend(first);
        }
        score
    }
}

impl Score {
    pub fn add(&mut self, other: Self) {
        if self.story.is_empty() {
            self.story = other.story;
        }
        other.seeds.into_iter().for_each(|(method, count)| *self.seeds.entry(method).or_default() += count);
        other.hints.into_iter().for_each(|(cell, count)| *self.hints.entry(cell).or_default() += count);
        other.tickets.into_iter().for_each(|(cell, count)| *self.tickets.entry(cell).or_default() += count);
        for (mistake, (count, example)) in other.mistakes {
            self.mistakes.entry(mistake).or_insert((0, example)).0 += count;
        }
        self.instances += other.instances;
        self.violations.extend(other.violations);
        self.times_to_verdict.extend(other.times_to_verdict);
        self.healthy_samples += other.healthy_samples;
        self.samples_out_of_service += other.samples_out_of_service;
    }

    /// Of the hints that give a class.
    pub fn share_right(&self) -> f64 {
        let count = |is_counted: fn(Fault, Fault) -> bool| {
            let cells = self
                .hints
                .iter()
                .filter(|((cause, said), _)| said.is_some_and(|said| is_counted(*cause, said)));
            cells.map(|(_, count)| *count as f64).sum::<f64>()
        };
        count(|cause, said| cause == said) / count(|_, _| true)
    }

    pub fn has_passed(&self) -> bool {
        self.violations.is_empty() && self.share_right() >= 0.99
    }
}

/// As Markdown.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| true cause | said client | said host | said service | said suspected |")?;
        writeln!(f, "| --- | --- | --- | --- | --- |")?;
        for cause in Fault::iter() {
            let counts = Fault::iter()
                .map(Some)
                .chain([None])
                .map(|said| self.hints.get(&(cause, said)).unwrap_or(&0).to_string());
            writeln!(f, "| {cause} | {} |", counts.collect::<Vec<_>>().join(" | "))?;
        }
        let seeds: Vec<_> = self.seeds.iter().map(|(method, count)| format!("{count} {method}")).collect();
        writeln!(f, "\n- Seeds: {}; {} instances", seeds.join(", "), self.instances)?;
        writeln!(
            f,
            "- {:.2}% of the hints that give a class give the right one",
            100.0 * self.share_right()
        )?;
        for ((cause, code), (count, example)) in &self.mistakes {
            writeln!(f, "  - {count} said {code} of a {cause}'s fault, as in {example}")?;
        }
        let (all, suspected) = self.hints.iter().fold((0, 0), |(all, suspected), ((cause, said), count)| {
            (all + count, suspected + usize::from(said.is_none() && *cause != Fault::Host) * count)
        });
        writeln!(
            f,
            "- {:.1}% of all hints suspect a host that is healthy",
            100.0 * suspected as f64 / all.max(1) as f64
        )?;
        for (hosts, is_broken) in [("broken", true), ("healthy", false)] {
            let [confirmed, suspected] =
                [true, false].map(|it| self.tickets.get(&(is_broken, it)).unwrap_or(&0));
            writeln!(f, "- Tickets of {hosts} hosts: {confirmed} confirmed, {suspected} suspected")?;
        }
        let mut times = self.times_to_verdict.clone();
        times.sort();
        let at = |percent: usize| {
            times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).map_or(0, Duration::as_secs)
        };
        writeln!(
            f,
            "- Time to verdict, for {} lasting faults: {} s at the median, {} s at 99%",
            times.len(),
            at(50),
            at(99)
        )?;
        let lost = 100.0 * self.samples_out_of_service as f64 / self.healthy_samples.max(1) as f64;
        writeln!(f, "- Capacity lost: healthy hosts were out of service for {lost:.1}% of the time")?;
        writeln!(
            f,
            "- {} healthy hosts were confirmed, broken ones reused, or failed ones left with no ticket",
            self.violations.len()
        )?;
        self.violations.iter().take(20).try_for_each(|violation| writeln!(f, "  - {violation}"))
    }
}
