//! What a run did, in numbers. A verdict means little without them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::history::{Answer, History};
use super::records::Record;
use super::{DeployMethod, Fault, Operation};

#[derive(Default)]
pub struct Figures {
    pub time: Duration,
    pub calls: usize,
    /// With success or with a refusal.
    pub answered: usize,
    pub done: BTreeMap<Operation, usize>,
    pub faults: BTreeMap<Fault, usize>,
    pub revisions: usize,
    pub commands: usize,
    /// By `active`, or the cause of the failure.
    pub deploys: BTreeMap<String, usize>,
    /// The deploys that ended `active` on a machine.
    pub methods: BTreeMap<DeployMethod, usize>,
    /// From a fault to the next reservation for an operation that its victim was running.
    pub takeovers: BTreeMap<Fault, Vec<Duration>>,
}

impl Figures {
    pub fn add(&mut self, history: &History) {
        self.time += history.commits.last().map_or(Duration::ZERO, |commit| commit.at);
        self.calls += history.calls.len();
        self.revisions += history.commits.len();
        self.commands += history.commands.len();
        for call in &history.calls {
            self.answered += usize::from(call.answer != Answer::Unknown);
            *self.done.entry(call.operation).or_default() += usize::from(call.answer == Answer::Done);
        }
        history.faults.iter().for_each(|episode| *self.faults.entry(episode.fault).or_default() += 1);
        let mut was_deploying = BTreeMap::new();
        for (key, record) in history.commits.iter().flat_map(|commit| commit.puts()) {
            let Record::Node(node) = record else { continue };
            let is_deploying = node.work.as_ref().is_some_and(|work| work.goal == "deploy");
            if was_deploying.insert(key, is_deploying) == Some(true) && !is_deploying {
                let end = node.hint.as_ref().map_or(node.state.to_owned(), |hint| hint.cause.to_string());
                let method = history.methods.get(&node.name).filter(|_| end == "active");
                method.into_iter().for_each(|method| *self.methods.entry(*method).or_default() += 1);
                *self.deploys.entry(end).or_default() += 1;
            }
        }
        for pair in history.tenures().values().flat_map(|tenures| tenures.windows(2)) {
            let [lost, next] = pair else { continue };
            if lost.operation != next.operation {
                continue;
            }
            // Whatever else struck in between is part of the time.
            let blow = history.faults.iter().find(|episode| {
                use Fault::*;
                matches!(episode.fault, Kill | KillAll | Term | RollingRestart | LongPause)
                    && episode.target == lost.holder
                    && (lost.began..lost.ended.unwrap_or(next.began)).contains(&episode.began)
            });
            if let Some(blow) = blow {
                self.takeovers.entry(blow.fault).or_default().push(next.began - blow.began);
            }
        }
    }

    pub fn kills_and_pauses(&self) -> usize {
        self.faults.iter().filter(|(fault, _)| fault.is_kill_or_pause()).map(|(_, count)| count).sum()
    }
}

fn listed<K: fmt::Display>(counts: &BTreeMap<K, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// As Markdown.
impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, answered, revisions, commands, .. } = self;
        writeln!(f, "- {} s, {revisions} revisions, {commands} BMC commands", self.time.as_secs())?;
        writeln!(f, "- {calls} calls, {answered} answered. Succeeded: {}", listed(&self.done))?;
        writeln!(
            f,
            "- {} kills and pauses of conductors. Faults: {}",
            self.kills_and_pauses(),
            listed(&self.faults)
        )?;
        writeln!(f, "- Deploys ended as: {}", listed(&self.deploys))?;
        writeln!(f, "- Active on a machine: {}", listed(&self.methods))?;
        if !self.takeovers.is_empty() {
            writeln!(f, "\n| operations resumed after | count | median | 90% | 99% | longest |")?;
            writeln!(f, "| --- | --- | --- | --- | --- | --- |")?;
        }
        for (fault, times) in &self.takeovers {
            let mut times = times.clone();
            times.sort();
            let at = |percent: usize| {
                format!("{:.2} s", times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64())
            };
            writeln!(f, "| {fault} | {} | {} |", times.len(), [50, 90, 99, 100].map(at).join(" | "))?;
        }
        Ok(())
    }
}
