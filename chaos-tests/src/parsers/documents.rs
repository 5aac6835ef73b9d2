//! What people write, and what is read back from the store.

use std::fs;

use ironlease::Roster;
use ironlease_api::access::{LoginFiles, Logins};
use ironlease_cluster::backup::Backup;
use ironlease_cluster::store::Keyring;
use ironlease_hot::{Context, Source};
use ironlease_model::inspection::rules;
use ironlease_model::{
    Cursor, Draft, Event, Fleet, Key, Kind, Logged, NodeSettings, Origin, Row, RuleSettings, Script,
    SubnetSettings, check_pattern, node, plain,
};
use ironlease_types::names::normalize_mac;
use ironlease_types::secret::mask_url;
use ironlease_types::{ImageUrl, Policy, State, Timestamp, Unknown};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use uuid::Uuid;

use super::scratch;

/// A Heat template. After a NUL comes its environment, and after another the file `nested.yaml`.
pub fn template(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut parts = text.split('\0');
    let source = Source {
        template: parts.next().into(),
        environment: parts.next().into(),
        files: parts.map(|file| ("nested.yaml".into(), file.into())).collect(),
        ..Source::default()
    };
    let [stack_name, stack_id, project_id] = ["stack", "id", "project"].map(String::from);
    let context = Context { stack_name, stack_id, project_id, unenforced_security_groups: true };
    let _ = ironlease_hot::compile(&source, &context);
}

/// An enrolment file, as CSV and as YAML or JSON.
pub fn roster(data: &[u8]) {
    let directory = scratch();
    for path in ["nodes.csv", "nodes.yaml"].map(|name| directory.path().join(name)) {
        fs::write(&path, data).expect("a file can be written");
        let _ = Roster::read(&path, None).map(|mut roster| roster.check_repeats());
    }
}

/// A conductor's configuration. One that names other files is passed over, since they would be read.
pub fn config(data: &[u8]) {
    let letters: Vec<_> = data.iter().filter(|byte| **byte != 0).map(u8::to_ascii_lowercase).collect();
    if !letters.windows(4).any(|word| word == b"file") {
        let directory = scratch();
        let path = directory.path().join("ironlease.toml");
        fs::write(&path, data).expect("a file can be written");
        let _ = ironlease::config::check_file(&path);
    }
}

/// Everything that is a word, a line or a few lines.
pub fn words(data: &[u8]) {
    let text = &*String::from_utf8_lossy(data);
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse().ok(), Some(cursor));
    }
    if let Ok(mac) = normalize_mac(text) {
        assert_eq!(normalize_mac(&mac).ok().as_ref(), Some(&mac));
    }
    let _ = (
        text.parse::<ImageUrl>(),
        mask_url(text),
        ironlease_types::Checksum::parse(text, Default::default()),
    );
    let _ = (Key::parse(text), Event::parse_key(text), check_pattern(text), text.parse::<Keyring>());
    let _ = ironlease_agent::Parameters::parse(text);
    let (cidr, gateway) = text.split_once(' ').map_or((text, None), |(cidr, gateway)| (cidr, Some(gateway)));
    let _ = SubnetSettings::parse(cidr, gateway);
    for file in 0..3 {
        let [htpasswd, roles, tokens] = [0, 1, 2].map(|place| (place == file).then_some(text));
        let _ = Logins::parse(&LoginFiles { htpasswd, roles, tokens });
    }
}

/// A stored record of any kind, an event, or a backup.
pub fn records(data: &[u8]) {
    let _ = (Logged::read(data).map(|logged| logged.event()), Backup::read(data));
    let mut fleet = Fleet::default();
    for &kind in Kind::ALL {
        let _ = Row::decode(Key { kind, uuid: Uuid::nil() }, data, 1, 1).map(|row| fleet.apply(row));
    }
}

/// `[conditions, actions, inventory]`. A rule that is accepted is also run.
pub fn inspection_rules(data: &[u8]) {
    let Ok([conditions, actions, inventory]) = serde_json::from_slice::<[Value; 3]>(data) else { return };
    let Ok(script) = Script::parse(&conditions, &actions) else { return };
    let (mut fleet, policy, origin) = (Fleet::default(), Policy::default(), Origin::default());
    let random = || StdRng::seed_from_u64(0);

    let mut draft = Draft::new(&fleet, &policy, Timestamp::UNIX_EPOCH, &origin, random());
    let rule =
        RuleSettings { description: None, priority: 0, sensitive: false, script, unknown: Unknown::new() };
    let created = plain::create(&mut draft, None, rule).and_then(|_| {
        node::create(&mut draft, None, NodeSettings::new(ironlease_drivers::FAKE_HARDWARE), State::Enroll)
    });
    let (Ok(mut node), Ok(plan)) = (created, draft.finish()) else { return };
    for (key, bytes) in plan.writes.into_iter().filter_map(|(key, bytes)| Some((Key::parse(&key)?, bytes?))) {
        fleet.apply(Row::decode(key, &bytes, 1, 1).expect("what was written can be read"));
    }
    let mut draft = Draft::new(&fleet, &policy, Timestamp::UNIX_EPOCH, &origin, random());
    let _ = rules::apply(&mut draft, &mut node, &inventory, &mut json!({}));
}
