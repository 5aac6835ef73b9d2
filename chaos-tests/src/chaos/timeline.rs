//! A run as one HTML page that needs nothing else: faults, members, owners, operations and calls.

use std::collections::BTreeMap;
use std::time::Duration;

use super::faults::Lane;
use super::history::{Answer, History};
use super::records::Record;
use super::{Plan, Violation, conductor_name};

const PAGE: &str = include_str!("timeline.html");
const PIXELS_PER_SEC: f64 = 40.0;
/// The stylesheet has this many colours for conductors.
const COLOURS: usize = 5;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn pixels(time: Duration) -> f64 {
    time.as_secs_f64() * PIXELS_PER_SEC
}

/// The bars of each row, by the row's subject and then by what it shows.
#[derive(Default)]
struct Rows(BTreeMap<(String, &'static str), String>);

impl Rows {
    fn add(
        &mut self,
        row: (&str, &'static str),
        class: &str,
        (from, to): (Duration, Duration),
        label: &str,
        more: &str,
    ) {
        let (label, more, left, width) =
            (escaped(label), escaped(more), pixels(from), pixels(to.saturating_sub(from)));
        self.0.entry((row.0.to_owned(), row.1)).or_default().push_str(&format!(
            r#"<i class="{class}" style="left:{left:.0}px;width:{width:.0}px" title="{from:.2?} to {to:.2?}: {label} {more}">{label}</i>"#
        ));
    }

    fn add_records(&mut self, history: &History, end: Duration, colour: impl Fn(&str) -> String) {
        let (mut members, mut operations) = (BTreeMap::new(), BTreeMap::new());
        for commit in &history.commits {
            for (key, record) in &commit.changes {
                match record.as_deref() {
                    Some(Record::Member(member)) => {
                        _ = members.entry(key).or_insert((commit.at, &member.name))
                    }
                    Some(Record::Node(node)) => {
                        let work = node.work.as_ref();
                        if let Some(&(began, id, goal)) = operations.get(key)
                            && work.is_none_or(|work| work.id != id)
                        {
                            operations.remove(key);
                            // A failed state keeps its hint through a change of power.
                            let is_older = goal == "power" && node.has_failed_deploy();
                            let failure = node
                                .hint
                                .as_ref()
                                .filter(|_| !is_older)
                                .map(|hint| format!(" ({})", hint.cause));
                            let class = if failure.is_some() { "failed" } else { "work" };
                            let more = format!("left it {}{}", node.state, failure.unwrap_or_default());
                            self.add((&node.name, "operation"), class, (began, commit.at), goal, &more);
                        }
                        if let Some(work) = work {
                            operations.entry(key).or_insert((commit.at, work.id, work.goal));
                        }
                    }
                    None if let Some((joined, name)) = members.remove(key) => {
                        self.add((name, "member"), &colour(name), (joined, commit.at), "", "has a lease");
                    }
                    _ => {}
                }
            }
        }
        for (joined, name) in members.into_values() {
            self.add((name, "member"), &colour(name), (joined, end), "", "has a lease");
        }
        for (node, tenures) in history.tenures() {
            for tenure in tenures {
                let (span, more) =
                    ((tenure.began, tenure.ended.unwrap_or(end)), format!("token {}", tenure.token));
                self.add((&node, "owner"), &colour(&tenure.holder), span, &tenure.holder, &more);
            }
        }
    }

    /// A second's calls to one conductor share a bar.
    fn add_calls(&mut self, history: &History) {
        let mut seconds = BTreeMap::<_, (usize, usize)>::new();
        for call in &history.calls {
            let (answered, all) = seconds.entry((call.conductor, call.began.as_secs())).or_default();
            *answered += usize::from(call.answer != Answer::Unknown);
            *all += 1;
        }
        for ((conductor, second), (answered, all)) in seconds {
            let (span, class) = (
                (Duration::from_secs(second), Duration::from_secs(second + 1)),
                if answered < all { "failed" } else { "work" },
            );
            self.add(
                (&conductor_name(conductor), "calls"),
                class,
                span,
                &format!("{answered}/{all}"),
                "calls answered",
            );
        }
    }
}

/// `report` is shown as it is, above the timeline.
pub fn timeline(
    plan: &Plan,
    history: &History,
    violations: &[Violation],
    verdict: &str,
    report: &str,
) -> String {
    let end = history.commits.last().map_or(Duration::ZERO, |commit| commit.at);
    let colour = |name: &str| {
        format!("c{}", (0..plan.conductors).position(|at| conductor_name(at) == name).unwrap_or(0) % COLOURS)
    };
    let mut rows = Rows::default();
    for episode in &history.faults {
        let row = if matches!(episode.fault.lane(), Lane::Process | Lane::AllProcesses) {
            "signal"
        } else {
            "fault"
        };
        rows.add(
            (&episode.target, row),
            "fault",
            (episode.began, episode.ended),
            &episode.fault.to_string(),
            "",
        );
    }
    rows.add_records(history, end, colour);
    rows.add_calls(history);
    for command in &history.commands {
        let (at, sender) = (command.stamp.at, &command.stamp.conductor);
        rows.add(
            (&command.node, "commands"),
            &colour(sender),
            (at, at),
            "",
            &format!("{} from {sender}", command.what),
        );
    }
    let (mut marks, mut list) = (String::new(), String::new());
    for (number, violation) in violations.iter().enumerate() {
        let text = escaped(&violation.to_string());
        marks +=
            &format!(r#"<b id="v{number}" style="left:{:.0}px" title="{text}"></b>"#, pixels(violation.at));
        list += &format!(r##"<li><a href="#v{number}">{text}</a></li>"##);
    }
    for second in (0..=end.as_secs()).step_by(5) {
        marks += &format!(r#"<u style="left:{:.0}px">{second} s</u>"#, pixels(Duration::from_secs(second)));
    }
    let mut body = format!(
        r#"<h1 class="{}">{}</h1><ol>{list}</ol><details><summary>Figures</summary><pre>{}</pre></details>
<main><section style="--width:{:.0}px"><div class="axis"><span>seed {}</span><p>{marks}</p></div>"#,
        if verdict.starts_with("PASSED") { "passed" } else { "violated" },
        escaped(verdict),
        escaped(report),
        pixels(end) + PIXELS_PER_SEC,
        plan.seed,
    );
    let mut last_subject = None;
    for ((subject, row), bars) in &rows.0 {
        let is_first = last_subject.replace(subject) != Some(subject);
        let (class, name) = if is_first { ("first", escaped(subject)) } else { ("", String::new()) };
        body +=
            &format!("\n<div class=\"{class}\"><span>{name}<small>{row}</small></span><p>{bars}</p></div>");
    }
    format!("{PAGE}{body}\n</section></main>\n")
}
