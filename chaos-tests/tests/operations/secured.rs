//! Conductors with logins, and the commands that look after them.

use std::path::{Path, PathBuf};

use ironlease::client::Client;
use ironlease::local::{LocalConductor, Plan, Stage, TIMEOUT, wait_for};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

/// With no conductor yet, so that a test can first write the files that it names.
pub async fn unstarted(plan: Plan) -> Stage {
    Plan { conductors: 0, ..plan }.start().await.unwrap()
}

/// Writes a file, and names it in the flag of conductors to come.
pub fn give_file(stage: &mut Stage, flag: &str, text: &str) -> PathBuf {
    let path = stage.files.path().join(flag);
    std::fs::write(&path, text).unwrap();
    stage.plan.flags.insert(flag.into(), path.display().to_string());
    path
}

/// `client` makes the stage's client from the conductor's URL.
pub async fn start_with(stage: &mut Stage, name: &str, client: impl FnOnce(&str) -> Client) {
    let mut conductor = LocalConductor::spawn(name, stage.command(name)).unwrap().listening().await.unwrap();
    conductor.set_client(client(conductor.client().url()));
    stage.conductors.push(conductor.ready().await.unwrap());
}

pub fn htpasswd_line(user: &str, password: &str, cost: u32) -> String {
    let hash = bcrypt::hash_with_result(password, cost).unwrap().format_for_version(bcrypt::Version::TwoY);
    format!("{user}:{hash}\n")
}

pub fn anonymous(stage: &Stage) -> Client {
    Client::new(stage.client().url()).unwrap()
}

/// Standard output and then standard error: `Ok` if the command succeeded.
pub async fn ironlease(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(PROGRAM).env_clear().args(arguments).output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// Runs a command with the settings of `conductor-1`.
pub async fn on_store(stage: &Stage, arguments: &[&str]) -> Result<String, String> {
    let serve = stage.command("conductor-1");
    let settings = serve.as_std().get_args().skip(1).map(|argument| argument.to_str().unwrap());
    ironlease(&arguments.iter().copied().chain(settings).collect::<Vec<_>>()).await
}

pub async fn new_token(file: &Path, name: &str, grant: &str) -> String {
    let mut arguments = vec!["token", name, "--file", file.to_str().unwrap()];
    arguments.extend(["--role", "--project"].into_iter().zip(grant.split(' ')).flat_map(<[_; 2]>::from));
    ironlease(&arguments).await.unwrap().trim().to_owned()
}

/// The stage's own client is an admin's.
pub struct Tenants {
    pub stage: Stage,
    pub reader: Client,
    pub blue_reader: Client,
    pub blue: Client,
    pub red: Client,
}

impl Tenants {
    /// Its nodes are available. Blue owns the first and leases the second, and red owns the third.
    pub async fn start(plan: Plan) -> Self {
        let mut stage = unstarted(plan.machines(6)).await;
        let file = give_file(&mut stage, "auth-tokens-file", "");
        let mut tokens = Vec::new();
        for grant in ["reader", "reader blue", "member blue", "member red"] {
            tokens.push(new_token(&file, &grant.replace(' ', "-"), grant).await);
        }
        let admin = new_token(&file, "root", "admin").await;
        start_with(&mut stage, "conductor-1", |url| Client::new(url).unwrap().with_token(&admin)).await;
        stage.enrol().await.unwrap();
        for (index, (field, project)) in
            [("/owner", "blue"), ("/lessee", "blue"), ("/owner", "red")].into_iter().enumerate()
        {
            stage
                .client()
                .patch(&format!("/v1/nodes/{}", stage.name(index)), add(field, project))
                .await
                .unwrap();
        }
        let [reader, blue_reader, blue, red] =
            std::array::from_fn(|index| anonymous(&stage).with_token(&tokens[index]));
        Self { stage, reader, blue_reader, blue, red }
    }
}

/// Creates a stack in `project`, and returns it once that has ended, well or not.
pub async fn create_stack(client: &Client, project: &str, name: &str, resources: Value) -> Value {
    let template = json!({"heat_template_version": "wallaby", "resources": resources});
    let body = json!({"stack_name": name, "template": template});
    client.post(&format!("/heat/v1/{project}/stacks"), body).await.unwrap();
    settled_stack(client, project, name).await
}

pub async fn settled_stack(client: &Client, project: &str, name: &str) -> Value {
    let has_ended = async || {
        let stack = client.get(&format!("/heat/v1/{project}/stacks/{name}")).await?["stack"].take();
        Ok((!text(&stack["stack_status"]).ends_with("IN_PROGRESS")).then_some(stack))
    };
    wait_for("a stack to settle", has_ended).await.unwrap()
}

pub fn server(image: &str) -> Value {
    json!({"type": "OS::Nova::Server", "properties": {"image": image, "flavor": "sim"}})
}

/// Reads an event stream as far as some words.
pub async fn read_until(events: &mut reqwest::Response, words: &str) -> String {
    let (mut stream, deadline) = (String::new(), tokio::time::Instant::now() + TIMEOUT);
    while !stream.contains(words) {
        let chunk = tokio::time::timeout_at(deadline, events.chunk()).await;
        stream += &String::from_utf8_lossy(&chunk.expect(words).unwrap().unwrap());
    }
    stream
}

pub async fn follow(client: &Client) -> reqwest::Response {
    client.send(request(client, "GET /fleet/v1/events", Value::Null)).await.unwrap()
}
